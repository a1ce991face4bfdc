// Making, signalling and waiting for processes through pidfds.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace dsec {

// As fork(), with extra CLONE_ flags, straight into a v2 cgroup if one is given. The caller
// must have no other thread. Gives zero in the child.
Result<pid_t> clone_process(uint64_t flags, int cgroup = -1, Fd* pidfd = nullptr);

Result<Fd> open_pidfd(pid_t pid);
void signal_pidfd(int pidfd, int signal);

// Blocks. False if the process is still there after `patience`.
bool wait_for_exit(int pidfd, Duration patience);

// With the pid, this names a process until the next boot. `proc` is a descriptor of /proc.
// An error if the process has ended, even if nobody has reaped it.
Result<uint64_t> start_time_of(int proc, pid_t pid);

// Closes every descriptor from 3 up, but those given.
void close_others(std::vector<int> keep);

// Sets the permitted and effective capabilities, as a bit mask, and clears the inheritable ones.
Result<> set_capabilities(uint64_t mask);

// Sets the most that any program started from now on can hold.
Result<> bound_capabilities(uint64_t mask);

}  // namespace dsec
