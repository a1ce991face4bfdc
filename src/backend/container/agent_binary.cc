#include "backend/container/agent_binary.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "os/file.h"

asm(".pushsection .rodata\n"
    "dsec_agent_begin: .incbin \"" DSEC_AGENT_FILE
    "\"\n"
    "dsec_agent_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char dsec_agent_begin[], dsec_agent_end[];

namespace dsec::container {
namespace {

// The server has threads, so only plain system calls are safe between fork and exec.
[[noreturn]] void exec_agent(int program, int mount_namespace, int control,
                             const std::vector<Fd>& cgroups) {
  bool ready = setns(mount_namespace, CLONE_NEWNS) == 0 && setsid() >= 0;
  for (const Fd& cgroup : cgroups) {
    ready = ready && write(cgroup.get(), "0", 1) == 1;
  }
  program = fcntl(program, F_DUPFD_CLOEXEC, protocol::kControlFd + 1);
  control = fcntl(control, F_DUPFD_CLOEXEC, protocol::kControlFd + 1);
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int number = 0; number < 3; ++number) {
    ready = ready && dup2(null, number) >= 0;
  }
  ready = ready && dup2(control, protocol::kControlFd) >= 0 &&
          close_range(protocol::kControlFd + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0;

  // What was ignored or blocked when the server started would otherwise reach every command.
  // The C library refuses to touch its own two signals, which posix_spawn leaves ignored.
  const uint64_t default_action[4] = {};
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, default_action, nullptr, sizeof(uint64_t));
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  char name[] = "dsec-agent";
  char* const argv[] = {name, nullptr};
  char* const env[] = {nullptr};
  if (ready && _Fork() == 0) {
    fexecve(program, argv, env);
  }
  _exit(ready ? 0 : errno);
}

}  // namespace

Result<AgentBinary> AgentBinary::load() {
  // Linux 6.3 wants to be told that a memfd will be executed, and older ones refuse the flag.
  constexpr unsigned kExecutable = 0x10;
  int number = memfd_create("dsec-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING | kExecutable);
  if (number < 0 && errno == EINVAL) {
    number = memfd_create("dsec-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  }
  DSEC_TRY(program, own_fd(number, "make a memfd for the agent (is vm.memfd_noexec 2?)"));
  DSEC_CHECK(write_all(program.get(), {dsec_agent_begin, dsec_agent_end}));
  DSEC_SYS(
      fcntl(program.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
      "seal the agent");
  DSEC_TRY(mount_namespace, open_at(AT_FDCWD, "/proc/thread-self/ns/mnt", O_RDONLY));
  AgentBinary binary;
  binary.program_ = std::move(program);
  binary.mount_namespace_ = std::move(mount_namespace);
  return binary;
}

Result<Fd> AgentBinary::start(const std::vector<Fd>& cgroups, std::string_view role) const {
  DSEC_TRY(sockets, make_packet_pair());
  const pid_t pid = _Fork();
  DSEC_SYS(pid, "start dsec-agent");
  if (pid == 0) {
    exec_agent(program_.get(), mount_namespace_.get(), sockets.theirs.get(), cgroups);
  }
  sockets.theirs.reset();
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (status != 0) {
    errno = WEXITSTATUS(status);
    return fail_errno("move dsec-agent into its cgroups (are they within this cgroup namespace?)");
  }
  const auto started = send_packet(sockets.ours.get(), role).and_then([&] {
    return protocol::receive_done(sockets.ours.get(), after(30s));
  });
  if (!started) {
    return fail_within(started.error(), "start dsec-agent");
  }
  return std::move(sockets.ours);
}

}  // namespace dsec::container
