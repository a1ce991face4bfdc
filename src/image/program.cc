#include "image/program.h"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/scope_exit.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::image {
namespace {

constexpr size_t kKeptOutput = 8 * kKiB;
constexpr int kPassedCount = 4;

// Shared with the child, which borrows the server's memory until it execs.
struct Launch {
  const char* path;
  char* const* argv;
  const char* folder;
  int server;                            // A pidfd.
  std::array<int, kPassedCount> passed;  // These become descriptors 0 to 3.
  const char* failed_step = nullptr;
  int failed_errno = 0;
};

// Only bare system calls are safe here. It returns the step that failed.
[[gnu::no_sanitize_address]] const char* become_program(Launch& launch) {
  static constexpr uint64_t kDefaultAction[4] = {};
  static constexpr uint64_t kNoSignals = 0;
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, kDefaultAction, nullptr, sizeof kNoSignals);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &kNoSignals, nullptr, sizeof kNoSignals);
  // The signal comes when the calling thread ends, and that thread waits for the program.
  if (syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) < 0) {
    return "tie it to the server";
  }
  pollfd server{launch.server, POLLIN, 0};
  timespec no_wait{};
  if (syscall(SYS_ppoll, &server, 1, &no_wait, nullptr, 0) != 0) {
    return "find the server alive";
  }
  if (syscall(SYS_mount, nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0 ||
      syscall(SYS_mount, "proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) < 0) {
    return "set up its mounts";
  }
  if (syscall(SYS_setsid) < 0 || syscall(SYS_chdir, launch.folder) < 0) {
    return "enter its folder";
  }
  // An import or a build may grow without bound, and must not share the server's immunity.
  const long score =
      syscall(SYS_openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  syscall(SYS_write, score, "0", 1);
  // Move them all out of the way first, since any may have a low number.
  for (int& fd : launch.passed) {
    fd = static_cast<int>(syscall(SYS_fcntl, fd, F_DUPFD, kPassedCount));
  }
  for (int number = 0; number < kPassedCount; ++number) {
    if (syscall(SYS_dup3, launch.passed[number], number, 0) < 0) {
      return "pass descriptors";
    }
  }
  if (syscall(SYS_close_range, kPassedCount, ~0U, 0) < 0) {
    return "close descriptors";
  }
  syscall(SYS_execve, launch.path, launch.argv, environ);
  return "execute it";
}

[[gnu::no_sanitize_address]] int child_main(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  launch.failed_step = become_program(launch);
  launch.failed_errno = errno;
  return 127;
}

Result<std::string> find_program(const std::string& name) {
  if (name.starts_with('/')) {
    return name;
  }
  const char* path = std::getenv("PATH");
  const std::string folders = cat(path != nullptr ? path : "", ":/usr/bin:/bin");
  for (const auto folder : split(folders, ':')) {
    std::string candidate = cat(folder, '/', name);
    if (folder.starts_with('/') && access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return fail(Code::unsupported, name, " is not installed on the server; install it");
}

// Gives whether it exited with 0.
bool reap(const Fd& process) {
  siginfo_t status{};
  TEMP_FAILURE_RETRY(waitid(P_PIDFD, static_cast<id_t>(process.get()), &status, WEXITED));
  return status.si_code == CLD_EXITED && status.si_status == 0;
}

// As posix_spawn, which can make neither namespaces nor a parent-death signal. Gives a pidfd.
Result<Fd> spawn(const Program& program, int output) {
  DSEC_TRY(path, find_program(program.argv[0]));
  // By name: the descriptor would lead back into the server's mount namespace.
  std::error_code error;
  const auto folder = std::filesystem::read_symlink(cat("/proc/self/fd/", program.folder), error);
  DSEC_TRY(nothing, open_at(AT_FDCWD, "/dev/null", O_RDONLY));
  DSEC_TRY(server, open_pidfd(getpid()));
  DSEC_TRY(secret, own_fd(memfd_create("secret", MFD_CLOEXEC), "make a memfd"));
  DSEC_SYS(fchmod(secret.get(), 0600), "protect a memfd");
  DSEC_CHECK(write_all(secret.get(), program.secret));
  std::vector<char*> argv = pointers_to(program.argv);
  Launch launch{path.c_str(),
                argv.data(),
                folder.c_str(),
                server.get(),
                {nothing.get(), output, output, secret.get()}};

  // None of the server's signal handlers may run in the child.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  ScopeExit unblock([&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); });
  std::vector<std::max_align_t> stack(64 * kKiB / sizeof(std::max_align_t));
  constexpr int kFlags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD | CLONE_NEWPID | CLONE_NEWNS;
  int pidfd = -1;
  DSEC_SYS(clone(child_main, stack.data() + stack.size(), kFlags | SIGCHLD, &launch, &pidfd),
           "start ", path);
  Fd process(pidfd);
  if (launch.failed_step != nullptr) {
    reap(process);
    errno = launch.failed_errno;
    return fail_errno("start ", path, ": ", launch.failed_step);
  }
  return process;
}

}  // namespace

Result<ProgramResult> run_program(const Program& program, const Watcher& watch) {
  DSEC_TRY(pipe, make_pipe());
  DSEC_TRY(process, spawn(program, pipe.writer.get()));
  ScopeExit end_program([&] {
    signal_pidfd(process.get(), SIGKILL);
    reap(process);
  });
  // The write end stays open here, so the pipe never reads as ended; the pidfd tells that.
  ProgramResult result;
  while (true) {
    pollfd events[] = {{pipe.reader.get(), POLLIN, 0}, {process.get(), POLLIN, 0}};
    DSEC_SYS(TEMP_FAILURE_RETRY(poll(events, 2, 100)), "wait for ", program.argv[0]);
    if (events[0].revents != 0) {
      char buffer[4096];
      const ssize_t count = TEMP_FAILURE_RETRY(read(pipe.reader.get(), buffer, sizeof buffer));
      DSEC_SYS(count, "read from ", program.argv[0]);
      result.output.append(buffer, static_cast<size_t>(count));
      result.output.erase(0, result.output.size() - std::min(result.output.size(), kKeptOutput));
    } else if (events[1].revents != 0 && poll(events, 1, 0) == 0) {
      end_program.cancel();
      result.succeeded = reap(process);
      return result;
    }
    DSEC_CHECK(watch(result.output));
  }
}

}  // namespace dsec::image
