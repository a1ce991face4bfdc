// Threads that serve their callers in turn, so that one with thousands of jobs delays no other.
#pragma once

#include <map>

#include "async/workers.h"

namespace dsec::cache {

class FairWorkers {
 public:
  FairWorkers(const char* name, unsigned count) : workers_(name, count) {}

  // Any thread may call it. One caller's jobs start in order.
  void submit(const std::string& caller, std::function<void()> job) {
    {
      const std::lock_guard lock(mutex_);
      queues_[caller].push_back(std::move(job));
    }
    workers_.submit([this] { take_next()(); });
  }

 private:
  std::function<void()> take_next() {
    const std::lock_guard lock(mutex_);
    auto queue = queues_.upper_bound(last_served_);
    queue = queue == queues_.end() ? queues_.begin() : queue;
    last_served_ = queue->first;
    auto job = std::move(queue->second.front());
    queue->second.pop_front();
    if (queue->second.empty()) {
      queues_.erase(queue);
    }
    return job;
  }

  std::mutex mutex_;
  std::map<std::string, std::deque<std::function<void()>>> queues_;
  std::string last_served_;
  Workers workers_;
};

}  // namespace dsec::cache
