#include "backend/container/agent_binary.h"

#include <sys/mman.h>

#include "os/file.h"

asm(".pushsection .rodata\n"
    "dsec_agent_begin: .incbin \"" DSEC_AGENT_FILE
    "\"\n"
    "dsec_agent_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char dsec_agent_begin[], dsec_agent_end[];

namespace dsec::container {

std::string_view AgentBinary::bytes() { return {dsec_agent_begin, dsec_agent_end}; }

Result<AgentBinary> AgentBinary::load() {
  // Linux 6.3 wants to be told that a memfd will be executed, and older ones refuse the flag.
  constexpr unsigned kExecutable = 0x10;
  int number = memfd_create("dsec-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING | kExecutable);
  if (number < 0 && errno == EINVAL) {
    number = memfd_create("dsec-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  }
  DSEC_TRY(program, own_fd(number, "make a memfd for the agent (is vm.memfd_noexec 2?)"));
  DSEC_CHECK(write_all(program.get(), bytes()));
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
  const char* const argv[] = {"dsec-agent", nullptr};
  const char* const env[] = {nullptr};
  auto control = start_daemon({program_.get(), argv, env, mount_namespace_.get(), cgroups});
  const auto started = control.and_then([&](const Fd& socket) {
    return send_packet(socket.get(), role).and_then([&] {
      return protocol::receive_done(socket.get(), after(30s));
    });
  });
  if (!started) {
    return fail_within(started.error(), "start dsec-agent");
  }
  return control;
}

}  // namespace dsec::container
