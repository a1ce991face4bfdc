#include "network/gateway/process.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/log.h"
#include "network/envelopes.h"
#include "network/gateway/switchboard.h"
#include "os/daemon.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::network {
namespace {

class Gateway {
 public:
  Gateway(int folder, Terminus& terminus, Fd self)
      : folder_(folder), self_(std::move(self)), services_(folder, terminus) {}

  Task<> serve(Fd socket) {
    Stream listener(std::move(socket));
    services_.terminus.start();
    while (true) {
      Fd accepted(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (accepted) {
        spawn(serve_request(std::move(accepted)));
      } else if (errno == EAGAIN) {
        co_await listener.wait_readable(kNever);
      } else {
        co_await sleep_for(10ms);
      }
    }
  }

 private:
  Task<> serve_request(Fd socket) {
    Stream stream(std::move(socket));
    auto request = co_await next_envelope(stream, after(30s));
    const auto done = request.and_then([&](auto& envelope) { return obey(envelope, stream.fd()); });
    if (!done) {
      std::ignore = protocol::report(stream.fd(), done);
    }
  }

  Result<> obey(protocol::Envelope& envelope, int socket) {
    const wire::Frame& frame = envelope.frame;
    if (wire::holds<Collect>(frame)) {
      DSEC_TRY(request, wire::decode<Collect>(frame));
      return send_packet(socket, wire::encode(switchboard_.collect(request)));
    }
    if (wire::holds<Attach>(frame)) {
      DSEC_TRY(request, wire::decode<Attach>(frame));
      Fd wire = envelope.fds.empty() ? Fd() : std::move(envelope.fds[0]);
      DSEC_TRY(attached, switchboard_.attach(std::move(request), std::move(wire)));
      return send_packet(socket, wire::encode(attached));
    }
    if (wire::holds<Configure>(frame)) {
      DSEC_TRY(settings, wire::decode<Configure>(frame));
      DSEC_CHECK(services_.dialer.configure(settings));
      DSEC_CHECK(services_.recorder.configure(settings));
      DSEC_CHECK(services_.authority.load(folder_));
      switchboard_.unname_all();
      const Ready ready{services_.authority.certificate_pem()};
      return send_packet(socket, wire::encode(ready), {self_.get()});
    }
    if (wire::holds<Sweep>(frame)) {
      switchboard_.sweep();
      return protocol::report(socket, {});
    }
    return fail(Code::unsupported,
                "the gateway is older than that request; it ends with dsec down");
  }

  int folder_;
  Fd self_;
  Services services_;
  Switchboard switchboard_{services_};
};

// It reads what sandboxes send, so it keeps only what a store's folder may need. Threads that
// start later inherit this.
Result<> drop_privileges() {
  constexpr uint64_t kKept = 1ULL << CAP_DAC_OVERRIDE;
  DSEC_CHECK(bound_capabilities(kKept));
  DSEC_CHECK(set_capabilities(kKept));
  DSEC_SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forgo new privileges");
  return {};
}

Result<> be_gateway(Fd& control) {
  DSEC_TRY(envelope, protocol::receive_envelope(control.get(), after(30s)));
  if (!wire::holds<Configure>(envelope.frame) || envelope.fds.size() != 1) {
    return fail(Code::invalid_request, "only \"dsec serve\" starts this process");
  }
  const int folder = envelope.fds[0].get();
  prepare_daemon("dsec-gateway", folder, -500);
  DSEC_TRY(terminus, Terminus::open());
  DSEC_CHECK(drop_privileges());
  DSEC_TRY(self, open_pidfd(getpid()));
  unlinkat(folder, std::string(kSocket).c_str(), 0);
  DSEC_TRY(listener, listen_for_packets(cat("/proc/self/fd/", folder, '/', kSocket)));
  DSEC_CHECK(set_nonblocking(listener.get()));
  DSEC_CHECK(protocol::report(control.get(), {}));
  control.reset();

  Gateway gateway(folder, *terminus, std::move(self));
  run_loop(gateway.serve(std::move(listener)));
  return {};
}

}  // namespace

int run_gateway() {
  Fd control(kDaemonControlFd);
  const auto ended = be_gateway(control);
  if (!ended) {
    std::ignore = protocol::report(control.get(), ended);
    log_warning("the gateway has stopped: ", ended.error().message);
  }
  return 1;
}

}  // namespace dsec::network
