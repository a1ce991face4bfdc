#include "os/daemon.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/units.h"
#include "os/file.h"
#include "os/socket.h"

namespace dsec {
namespace {

// The server has threads, so only plain system calls are safe between fork and exec.
[[noreturn]] void exec_daemon(const Daemon& daemon, int control) {
  bool ready = setns(daemon.mount_namespace, CLONE_NEWNS) == 0 && setsid() >= 0;
  for (const Fd& cgroup : daemon.cgroups) {
    ready = ready && write(cgroup.get(), "0", 1) == 1;
  }
  const int program = fcntl(daemon.program, F_DUPFD_CLOEXEC, kDaemonControlFd + 1);
  control = fcntl(control, F_DUPFD_CLOEXEC, kDaemonControlFd + 1);
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int number = 0; number < 3; ++number) {
    ready = ready && dup2(null, number) >= 0;
  }
  ready = ready && dup2(control, kDaemonControlFd) >= 0 &&
          close_range(kDaemonControlFd + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0;

  // What was ignored or blocked when the server started would otherwise reach every command.
  // The C library refuses to touch its own two signals, which posix_spawn leaves ignored.
  const uint64_t default_action[4] = {};
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, default_action, nullptr, sizeof(uint64_t));
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  if (ready && _Fork() == 0) {
    fexecve(program, const_cast<char* const*>(daemon.argv), const_cast<char* const*>(daemon.env));
  }
  _exit(ready ? 0 : errno);
}

}  // namespace

Result<Fd> start_daemon(const Daemon& daemon) {
  DSEC_TRY(sockets, make_packet_pair());
  const pid_t pid = _Fork();
  DSEC_SYS(pid, "fork");
  if (pid == 0) {
    exec_daemon(daemon, sockets.theirs.get());
  }
  sockets.theirs.reset();
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (status != 0) {
    errno = WEXITSTATUS(status);
    return fail_errno("move it into its cgroups (are they within this cgroup namespace?)");
  }
  return std::move(sockets.ours);
}

void prepare_daemon(const char* name, int folder, int oom_score_adj) {
  prctl(PR_SET_NAME, name);
  std::signal(SIGPIPE, SIG_IGN);
  // Some containers forbid this.
  std::ignore = write_setting(AT_FDCWD, "/proc/self/oom_score_adj", cat(oom_score_adj));
  mallopt(M_ARENA_MAX, 4);
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 8 * kMiB);
  if (const auto log = open_at(folder, "log", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600)) {
    dup2(log->get(), STDERR_FILENO);
  }
}

}  // namespace dsec
