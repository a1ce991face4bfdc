// Runs blocking jobs side by side, so that their round trips overlap.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "base/result.h"

namespace dsec {

// Calls `job` with each index below `count`, on up to `threads` threads, the caller's among them.
// Gives the first error, after which no more jobs start.
inline Result<> in_parallel(size_t count, size_t threads,
                            const std::function<Result<>(size_t)>& job) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  Result<> outcome;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      if (auto done = job(index); !done) {
        next = count;
        const std::lock_guard lock(mutex);
        outcome = outcome ? std::move(done) : outcome;
      }
    }
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min(count, threads)) {
    helpers.emplace_back(work);
  }
  work();
  helpers.clear();
  return outcome;
}

}  // namespace dsec
