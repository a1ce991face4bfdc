// dsec-agent: the static program behind every sandbox. On the host, its first packet gives it a
// role; in a VM, its arguments do.
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "agent/container/keeper.h"
#include "agent/container/launcher.h"
#include "agent/container/witness.h"
#include "agent/guest/guest.h"
#include "agent/guest/modules.h"
#include "agent/protocol/startup.h"
#include "os/file.h"

namespace {

using namespace dsec;

Result<> take_role() {
  DSEC_TRY(role, protocol::receive_envelope(protocol::kControlFd, kNever));
  if (wire::holds<protocol::Keep>(role.frame)) {
    DSEC_TRY(keep, wire::decode<protocol::Keep>(role.frame));
    return agent::run_keeper(keep);
  }
  if (wire::holds<protocol::Witness>(role.frame)) {
    return agent::run_witness();
  }
  DSEC_TRY(launch, wire::decode<protocol::Launch>(role.frame));
  return agent::run_launcher(launch);
}

Result<> run(std::span<char*> arguments) {
  const std::string_view program = arguments.front();
  if (program == "/init") {
    return agent::run_guest(agent::GuestKind::micro);
  }
  if (program == "/sbin/modprobe") {
    return agent::load_module(arguments.back());
  }
  return std::string_view(arguments.back()) == "guest" ? agent::run_guest(agent::GuestKind::full)
                                                       : take_role();
}

}  // namespace

int main(int count, char** arguments) {
  // Thousands of these sit idle, so freed memory goes straight back to the kernel.
  mallopt(M_MMAP_THRESHOLD, 128 * kKiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kKiB);
  mallopt(M_TOP_PAD, 16 * kKiB);
  prctl(PR_SET_NAME, "dsec-agent");
  prctl(PR_SET_DUMPABLE, 0);
  umask(022);
  const auto ran = run({arguments, static_cast<size_t>(count)});
  if (!ran) {
    std::ignore = write_all(2, cat("dsec-agent: ", ran.error().message, "\n"));
  }
  return ran ? 0 : 1;
}
