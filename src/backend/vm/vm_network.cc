// A VM's network card, and connections to its ports, which need none.
#include "backend/vm/vm.h"
#include "base/log.h"
#include "os/socket.h"

namespace dsec::vm {

Task<Result<Fd>> Vm::connect_network() {
  const auto self = shared_from_this();
  DSEC_CO_TRY(monitor, running());
  DSEC_CO_TRY(cable, connect_to(cat("/proc/self/fd/", folder(), '/', file::kNetwork)));
  if (hardware.full) {
    DSEC_CO_CHECK(co_await monitor->set_link(true));
  }
  if (hardware.has_agent) {
    DSEC_CO_TRY(socket, open_stream(protocol::Service::network));
    AgentLink link(std::move(socket));
    const auto raised = co_await link.expect<protocol::Done>(after(20s));
    // Root in the guest can bring that about, and has then cut off only itself.
    if (!raised) {
      log_info("VM ", name, " did not set up its network: ", quote(raised.error().message));
    }
  }
  co_return std::move(cable);
}

Task<Result<Fd>> Vm::connect_port(uint16_t port, Deadline deadline) {
  const auto self = shared_from_this();
  if (!hardware.has_agent) {
    co_return fail(Code::invalid_request, "this VM has no agent, so its ports cannot be reached");
  }
  DSEC_CO_TRY(socket, open_stream(protocol::Service::port, port));
  Stream stream(std::move(socket));
  char accepted[1];
  DSEC_CO_TRY(count, co_await stream.read_some(accepted, deadline));
  if (count == 0) {
    errno = ECONNREFUSED;
    co_return fail_errno("connect");
  }
  co_return stream.release();
}

}  // namespace dsec::vm
