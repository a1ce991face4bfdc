// dsec vnc: a local port for viewers, which cannot send an API key.
#include "cli/device_commands.h"
#include "cli/local_port.h"

namespace dsec::cli {

Result<int> vnc_command(Api& api, const DeviceOptions& options) {
  return serve_local_port(
      api, {.listen = options.listen.value_or("127.0.0.1:0"),
            .open = {.method = "GET",
                     .path = {"sandboxes", options.sandbox_id, "vnc"},
                     .patience = kTypingPatience,
                     .headers = {{"Connection", "Upgrade"}, {"Upgrade", "rfb"}}},
            .tries_first = true,
            .most_connections = 16,
            .client = "a viewer",
            .warning = "any user of this machine can see and control the VM through this port, "
                       "with no password, until you press Ctrl-C"});
}

}  // namespace dsec::cli
