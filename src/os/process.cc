#include "os/process.h"

#include <linux/capability.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "os/file.h"

namespace dsec {

namespace {

Result<pid_t> fork_with(clone_args arguments) {
  const long pid = syscall(SYS_clone3, &arguments, sizeof arguments);
  DSEC_SYS(pid, "make a process");
  return static_cast<pid_t>(pid);
}

[[noreturn]] void run_body(const std::function<void()>* body) {
  (*body)();
  _exit(1);
}

#ifdef __x86_64__
// The C library has no vfork into a cgroup. The child is on the caller's stack, so it must never
// return from here: it steps over the red zone and calls down.
Result<pid_t> vfork_with(clone_args arguments, const std::function<void()>& body) {
  arguments.flags |= CLONE_VM | CLONE_VFORK;
  long result = SYS_clone3;
  asm volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "sub $128, %%rsp\n"
      "and $-16, %%rsp\n"
      "mov %%rdx, %%rdi\n"
      "call *%%rbx\n"
      "1:"
      : "+a"(result)
      : "D"(&arguments), "S"(sizeof arguments), "d"(&body), "b"(&run_body)
      : "rcx", "r11", "cc", "memory");
  if (result < 0) {
    errno = static_cast<int>(-result);
    return fail_errno("make a process");
  }
  return static_cast<pid_t>(result);
}
#endif

}  // namespace

Result<pid_t> clone_process(uint64_t flags) {
  return fork_with({.flags = flags, .exit_signal = SIGCHLD});
}

Result<pid_t> start_child(int cgroup, [[maybe_unused]] bool borrow_memory,
                          const std::function<void()>& body) {
  const clone_args arguments{
      .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = static_cast<uint64_t>(cgroup)};
#ifdef __x86_64__
  if (borrow_memory) {
    return vfork_with(arguments, body);
  }
#endif
  DSEC_TRY(pid, fork_with(arguments));
  if (pid == 0) {
    run_body(&body);
  }
  return pid;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) {
    pointers.push_back(const_cast<char*>(text.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

Result<Fd> open_pidfd(pid_t pid) {
  return own_fd(syscall(SYS_pidfd_open, pid, 0), "open process ", pid);
}

void signal_pidfd(int pidfd, int signal) {
  syscall(SYS_pidfd_send_signal, pidfd, signal, nullptr, 0);
}

bool wait_for_exit(int pidfd, Duration patience) {
  pollfd watched{pidfd, POLLIN, 0};
  const auto millis = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(millis))) > 0;
}

Result<uint64_t> start_time_of(int proc, pid_t pid) {
  DSEC_TRY(stat, read_file(proc, cat(pid, "/stat")));
  // The name, in brackets, may hold anything. The state follows it, and then 18 other fields.
  constexpr size_t kStartTime = 19;
  const auto fields = split(trim(std::string_view(stat).substr(stat.rfind(')') + 1)), ' ');
  if (fields.size() <= kStartTime || fields[0] == "Z" || fields[0] == "X") {
    return fail(Code::not_found, "process ", pid, " has ended");
  }
  return parse_number<uint64_t>(fields[kStartTime]).value_or(0);
}

void close_others(std::span<const int> keep) {
  int first = 3;
  for (const int kept : keep) {
    if (kept > first) {
      close_range(first, kept - 1, 0);
    }
    first = std::max(first, kept + 1);
  }
  close_range(first, ~0U, 0);
}

Result<> lower_limit(Resource resource, rlim_t soft, rlim_t hard) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_max = std::min(limit.rlim_max, hard);
  limit.rlim_cur = std::min(limit.rlim_max, soft);
  DSEC_SYS(setrlimit(resource, &limit), "set a resource limit");
  return {};
}

Result<> set_capabilities(uint64_t mask) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const auto low = static_cast<uint32_t>(mask);
  const auto high = static_cast<uint32_t>(mask >> 32);
  __user_cap_data_struct sets[2] = {{low, low, 0}, {high, high, 0}};
  DSEC_SYS(syscall(SYS_capset, &header, sets), "set capabilities");
  return {};
}

Result<> bound_capabilities(uint64_t mask) {
  for (unsigned long capability = 0; capability < 64; ++capability) {
    if ((mask >> capability & 1) == 0 && prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0) {
      if (errno == EINVAL) {
        break;  // Past the last one that this kernel has.
      }
      return fail_errno("drop capability ", capability);
    }
  }
  return {};
}

}  // namespace dsec
