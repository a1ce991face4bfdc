// The pages that some processes have in memory, so that they can be read back in bulk.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "os/fd.h"

namespace dsec::container {

// Both calls block. `proc` is a descriptor of /proc.
class WorkingSet {
 public:
  static WorkingSet of(int proc, const std::vector<pid_t>& pids);
  void prefetch(int proc) const;
  bool empty() const { return processes_.empty(); }

 private:
  struct Process {
    pid_t pid = 0;
    uint64_t start_time = 0;
    std::vector<iovec> runs;
  };

  std::vector<Process> processes_;
};

}  // namespace dsec::container
