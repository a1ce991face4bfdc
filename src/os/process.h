// Making, signalling and waiting for processes through pidfds.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace dsec {

// As fork(), with extra CLONE_ flags. The caller must have no other thread. Gives zero in the
// child.
Result<pid_t> clone_process(uint64_t flags);

// Runs `body`, which must exec or exit, in a child that starts in a v2 cgroup.
//
// With `borrow_memory` this is a vfork, where the architecture allows: far cheaper, but the
// caller sleeps until the exec, and all that `body` writes or allocates stays in its memory.
Result<pid_t> start_child(int cgroup, bool borrow_memory, const std::function<void()>& body);

// As exec takes them.
std::vector<char*> pointers_to(const std::vector<std::string>& strings);

Result<Fd> open_pidfd(pid_t pid);
void signal_pidfd(int pidfd, int signal);

// Blocks. False if the process is still there after `patience`.
bool wait_for_exit(int pidfd, Duration patience);

// With the pid, this names a process until the next boot. `proc` is a descriptor of /proc.
// An error if the process has ended, even if nobody has reaped it.
Result<uint64_t> start_time_of(int proc, pid_t pid);

// Closes every descriptor from 3 up, but those given in rising order.
void close_others(std::span<const int> keep);

using Resource = decltype(RLIMIT_CORE);

// Sets a resource limit, as far as the present hard limit allows.
Result<> lower_limit(Resource resource, rlim_t soft, rlim_t hard);

// Sets the permitted and effective capabilities, as a bit mask, and clears the inheritable ones.
Result<> set_capabilities(uint64_t mask);

// Sets the most that any program started from now on can hold.
Result<> bound_capabilities(uint64_t mask);

}  // namespace dsec
