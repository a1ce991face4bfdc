// Shows a run on standard error: a line for each task that ends, and on a terminal a bar below.
#pragma once

#include <mutex>
#include <thread>

#include "cli/display.h"
#include "cli/json_fields.h"

namespace dsec::cli {

// Any thread may use it.
class EvalTally {
 public:
  explicit EvalTally(uint64_t total);

  // For a result that was there from the start, and gets no line.
  void count(const json::object& result);
  void show_end(const json::object& result);

 private:
  void add(const json::object& result);
  void draw() const;

  const uint64_t total_;
  const Deadline began_ = Clock::now();
  std::mutex mutex_;
  uint64_t ended_ = 0, passed_ = 0, failed_ = 0;
  Progress bar_;
  std::jthread clock_;  // Last, since it uses the rest.
};

}  // namespace dsec::cli
