// Threads for work that blocks, so that the event loop never does.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "async/task.h"

namespace dsec {

// Jobs start in the order given. Callers bound the queue: each job has a task waiting for it.
class Workers {
 public:
  Workers(const char* name, unsigned count);
  // Waits for running jobs and drops the rest.
  ~Workers();

  // Runs `job` on a worker and gives what it returns. Takes a named function: see task.h.
  template <class Job>
  Task<std::invoke_result_t<Job&>> run(Job& job) {
    std::optional<std::invoke_result_t<Job&>> answer;
    const std::function<void()> wrapped = [&] { answer.emplace(job()); };
    co_await run_and_wait(wrapped);
    co_return std::move(*answer);
  }

  // Runs `job` on a worker with nobody waiting. Any thread may call it.
  void submit(std::function<void()> job);

 private:
  Task<> run_and_wait(const std::function<void()>& job);
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace dsec
