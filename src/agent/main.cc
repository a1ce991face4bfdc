// dsec-agent: the static program behind every container. Its first packet gives it a role.
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "agent/container/keeper.h"
#include "agent/container/launcher.h"
#include "agent/protocol/startup.h"

namespace {

using namespace dsec;

Result<> take_role() {
  DSEC_TRY(role, protocol::receive_envelope(protocol::kControlFd, kNever));
  if (wire::holds<protocol::Keep>(role.frame)) {
    DSEC_TRY(keep, wire::decode<protocol::Keep>(role.frame));
    return agent::run_keeper(keep);
  }
  DSEC_TRY(launch, wire::decode<protocol::Launch>(role.frame));
  return agent::run_launcher(launch);
}

}  // namespace

int main() {
  // Thousands of these sit idle, so freed memory goes straight back to the kernel.
  mallopt(M_MMAP_THRESHOLD, 128 * kKiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kKiB);
  mallopt(M_TOP_PAD, 16 * kKiB);
  prctl(PR_SET_NAME, "dsec-agent");
  prctl(PR_SET_DUMPABLE, 0);
  umask(022);
  return take_role() ? 0 : 1;
}
