#include "cli/supervised.h"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "cli/display.h"
#include "cli/interrupts.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::cli {
namespace {

constexpr uint64_t kNamespaces = CLONE_NEWPID | CLONE_NEWNS;
constexpr int kCouldNotStart = 126;

int exit_code_of(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : exit_code_for_signal(WTERMSIG(status));
}

Result<int> reap(pid_t child) {
  int status = 0;
  DSEC_SYS(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), "wait for a process");
  return exit_code_of(status);
}

// buildah's chroot isolation passes all of /dev on to a Dockerfile's commands.
Result<> replace_devices(bool keep_shared_memory) {
  DSEC_TRY(old, open_directory(AT_FDCWD, "/dev"));
  const auto pass_on = [&](const std::string& name) -> Result<> {
    const std::string source = cat("/proc/self/fd/", old.get(), '/', name);
    DSEC_SYS(mount(source.c_str(), ("/dev/" + name).c_str(), nullptr, MS_BIND, nullptr), name);
    return {};
  };
  DSEC_SYS(mount("tmpfs", "/dev", "tmpfs", MS_NOSUID, "mode=755"), "mount /dev");
  for (const std::string name : {"null", "zero", "full", "random", "urandom", "tty"}) {
    DSEC_CHECK(open_at(AT_FDCWD, "/dev/" + name, O_WRONLY | O_CREAT, 0666));
    DSEC_CHECK(pass_on(name));
  }
  constexpr std::pair<const char*, const char*> kLinks[] = {
      {"/proc/self/fd", "/dev/fd"},       {"/proc/self/fd/0", "/dev/stdin"},
      {"/proc/self/fd/1", "/dev/stdout"}, {"/proc/self/fd/2", "/dev/stderr"},
      {"pts/ptmx", "/dev/ptmx"},
  };
  for (const auto& [target, link] : kLinks) {
    DSEC_SYS(symlink(target, link), "make ", link);
  }
  DSEC_CHECK(ensure_directory(AT_FDCWD, "/dev/pts", 0755));
  DSEC_SYS(mount("devpts", "/dev/pts", "devpts", MS_NOSUID, "ptmxmode=666"), "mount /dev/pts");
  DSEC_CHECK(ensure_directory(AT_FDCWD, "/dev/shm", 0755));
  if (keep_shared_memory) {
    return pass_on("shm");
  }
  DSEC_SYS(mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, nullptr), "mount /dev/shm");
  return {};
}

Result<> set_up_mounts(const std::vector<std::string>& argv) {
  DSEC_SYS(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep mounts private");
  DSEC_SYS(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
           "mount /proc");
  const auto in_memory = [](const std::string& word) {
    return word.find("/dev/shm") != std::string::npos;
  };
  return replace_devices(std::ranges::any_of(argv, in_memory));
}

// Some containers allow the namespaces, and then refuse the mounts.
bool can_use_namespaces() {
  const auto child = clone_process(kNamespaces);
  if (child == 0) {
    _exit(set_up_mounts({}) ? 0 : 1);
  }
  return child && reap(*child) == 0;
}

[[noreturn]] void become_program(const SupervisedProgram& program) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(program.output, STDOUT_FILENO);
  dup2(program.errors, STDERR_FILENO);
  setenv("TMPDIR", program.temporary_folder.c_str(), 1);
  unsetenv("DSEC_API_KEY");
  execvp(program.argv[0].c_str(), pointers_to(program.argv).data());
  _exit(errno == ENOENT ? kProgramMissing : kCouldNotStart);
}

// Only children are killed, whose ids cannot pass to anyone else before they are reaped. Their own
// children then become this process's.
void end_descendants() {
  const Fd proc = open_directory(AT_FDCWD, "/proc").value_or(Fd());
  const std::string mark = cat("\nPPid:\t", getpid(), '\n');
  while (waitpid(-1, nullptr, WNOHANG) >= 0) {
    for (const std::string& name :
         list_directory(proc.get()).value_or(std::vector<std::string>())) {
      const auto pid = parse_number<pid_t>(name);
      if (pid &&
          read_file(proc.get(), name + "/status").value_or("").find(mark) != std::string::npos &&
          kill(*pid, SIGKILL) == 0) {
        waitpid(*pid, nullptr, 0);
      }
    }
  }
}

// Until the program ends, or `lifeline` does.
Result<int> supervise(const SupervisedProgram& program, int lifeline) {
  // Out of the terminal's reach: the caller decides what Ctrl-C means.
  DSEC_SYS(setsid(), "leave the terminal");
  DSEC_SYS(chdir(program.folder.c_str()), "enter ", program.folder);
  DSEC_SYS(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  DSEC_TRY(exits, catch_signals({SIGCHLD}));
  const pid_t child = fork();
  DSEC_SYS(child, "make a process");
  if (child == 0) {
    become_program(program);
  }
  while (wait_until_ready(exits.get(), POLLIN, lifeline)) {
    take_signal(exits);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) {
        return exit_code_of(status);
      }
    }
  }
  return exit_code_for_signal(SIGKILL);
}

[[noreturn]] void become_supervisor(const SupervisedProgram& program, int lifeline, bool confined) {
  const auto exit_code = (confined ? set_up_mounts(program.argv) : ok()).and_then([&] {
    return supervise(program, lifeline);
  });
  if (!exit_code) {
    notify(cat("start ", program.argv[0], ": ", exit_code.error().message));
  }
  // The kernel does this when the first process of a namespace ends.
  if (!confined) {
    end_descendants();
  }
  _exit(exit_code.value_or(kCouldNotStart));
}

Result<pid_t> fork_process() {
  const pid_t pid = fork();
  DSEC_SYS(pid, "make a process");
  return pid;
}

}  // namespace

Result<int> run_supervised(const SupervisedProgram& program, int interrupt) {
  std::signal(SIGCHLD, SIG_DFL);
  static const bool confined = can_use_namespaces();
  DSEC_TRY(lifeline, make_pipe());
  DSEC_TRY(ending, make_pipe());
  DSEC_TRY(supervisor, confined ? clone_process(kNamespaces) : fork_process());
  if (supervisor == 0) {
    lifeline.writer.reset();
    become_supervisor(program, lifeline.reader.get(), confined);
  }
  ending.writer.reset();
  const bool ended = wait_until_ready(ending.reader.get(), POLLIN, interrupt);
  lifeline.writer.reset();
  auto exit_code = reap(supervisor);
  if (!ended) {
    errno = ECANCELED;
    return fail_errno("run ", program.argv[0]);
  }
  return exit_code;
}

}  // namespace dsec::cli
