// Core scheduling: keeps batch work off the other hardware threads of a core that runs anything
// else.
#pragma once

#include <mutex>
#include <vector>

#include "os/fd.h"

namespace dsec::container {

// Whether the kernel has it, and the CPUs have threads to keep apart.
bool has_core_scheduling();

// Threads share a core only if they have the same cookie. All batch containers get one, and the
// rest have none.
class BatchCores {
 public:
  // Before the process has children. Blocks, and any thread may call it.
  void add(int proc, pid_t pid, uint64_t start_time);

 private:
  struct Holder {
    pid_t pid = 0;
    uint64_t start_time = 0;
  };

  std::mutex mutex_;
  std::vector<Holder> holders_;  // The latest that were added.
};

}  // namespace dsec::container
