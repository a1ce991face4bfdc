// dsec vnc: a local port for viewers, which cannot send an API key.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <csignal>
#include <list>

#include "cli/api_client.h"
#include "cli/device_commands.h"
#include "cli/display.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr size_t kMostViewers = 16;
constexpr size_t kPieceBytes = 64 * kKiB;

// One of a viewer's two connections. Nothing is read for it while it has bytes to take.
struct End {
  Fd socket;
  std::string unsent;
};

struct Viewer {
  End local, remote;
};

pollfd watch(const End& end, const End& other) {
  const int events = (other.unsent.empty() ? POLLIN : 0) | (end.unsent.empty() ? 0 : POLLOUT);
  // Otherwise a hang-up would be reported over and over.
  return {.fd = events != 0 ? end.socket.get() : -1, .events = static_cast<short>(events)};
}

// Moves what can be moved without waiting. False once either end has gone.
bool forward(End& from, End& to) {
  const auto must_wait = [] { return errno == EAGAIN || errno == EINTR; };
  if (to.unsent.empty()) {
    char piece[kPieceBytes];
    const ssize_t count = recv(from.socket.get(), piece, sizeof piece, 0);
    if (count <= 0) {
      return count < 0 && must_wait();
    }
    to.unsent.assign(piece, static_cast<size_t>(count));
  }
  const ssize_t count = send(to.socket.get(), to.unsent.data(), to.unsent.size(), MSG_NOSIGNAL);
  if (count < 0) {
    return must_wait();
  }
  to.unsent.erase(0, static_cast<size_t>(count));
  return true;
}

Result<http::SocketAddress> loopback_address(const std::string& text) {
  DSEC_TRY(where, http::parse_host_port(text));
  DSEC_TRY(addresses, http::resolve(where));
  if (!http::is_loopback(addresses.front())) {
    return fail(Code::invalid_request, "--listen ", quote(text), " is not on loopback, and the ",
                "port has no password; use 127.0.0.1, and an SSH tunnel to reach it from afar");
  }
  return addresses.front();
}

// Fills in the port, if it was zero.
Result<Fd> listen_on(http::SocketAddress& address) {
  constexpr int kType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
  DSEC_TRY(listener, own_fd(socket(address.family(), kType, 0), "make a socket"));
  const int on = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const std::string name = http::local_name(address);
  DSEC_SYS(bind(listener.get(), address.get(), address.size), "listen on ", name);
  DSEC_SYS(listen(listener.get(), kMostViewers), "listen on ", name);
  DSEC_SYS(getsockname(listener.get(), address.get(), &address.size), "find the port");
  return std::move(listener);
}

Result<http::Tunnel> open_screen(Api& api, const std::string& id) {
  DSEC_CHECK(api.open({.method = "GET",
                       .path = {"sandboxes", id, "vnc"},
                       .patience = kTypingPatience,
                       .headers = {{"Connection", "Upgrade"}, {"Upgrade", "rfb"}}}));
  return api.take_tunnel();
}

Result<> admit(Api& api, const std::string& id, const Fd& listener, std::list<Viewer>& viewers) {
  Fd local(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!local) {
    return errno == EAGAIN || errno == ECONNABORTED ? ok() : fail_errno("accept a viewer");
  }
  if (viewers.size() >= kMostViewers) {
    notify(cat("a viewer was turned away, since ", kMostViewers, " are connected"));
    return {};
  }
  auto screen = open_screen(api, id);
  if (screen) {
    viewers.push_back(
        {{std::move(local), std::move(screen->received)}, {std::move(screen->socket)}});
    return {};
  }
  const Error& error = screen.error();
  if (was_interrupted(error) || error.code == Code::sandbox_stopped ||
      error.code == Code::sandbox_lost || error.code == Code::not_found) {
    return Failure(error);
  }
  notify("a viewer was turned away: " + error.message);
  return {};
}

Result<> serve_viewers(Api& api, const std::string& id, http::SocketAddress address) {
  DSEC_TRY(listener, listen_on(address));
  DSEC_CHECK(open_screen(api, id));  // So that a mistake shows here, and not in the viewer.
  notify(
      "any user of this machine can see and control the VM through this port, with no "
      "password, until you press Ctrl-C");
  DSEC_CHECK(print(http::local_name(address) + '\n'));

  std::list<Viewer> viewers;
  while (true) {
    std::vector<pollfd> watched{{.fd = api.interrupt(), .events = POLLIN},
                                {.fd = listener.get(), .events = POLLIN}};
    for (const Viewer& viewer : viewers) {
      watched.push_back(watch(viewer.local, viewer.remote));
      watched.push_back(watch(viewer.remote, viewer.local));
    }
    DSEC_SYS(TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)), "wait for viewers");
    DSEC_CHECK(pause_for(Duration(), api.interrupt()));
    viewers.remove_if([](Viewer& viewer) {
      return !forward(viewer.remote, viewer.local) || !forward(viewer.local, viewer.remote);
    });
    if (watched[1].revents != 0) {
      DSEC_CHECK(admit(api, id, listener, viewers));
    }
  }
}

}  // namespace

Result<int> vnc_command(Api& api, const DeviceOptions& options) {
  DSEC_TRY(address, loopback_address(options.listen.value_or("127.0.0.1:0")));
  DSEC_TRY(signals, catch_signals({SIGINT, SIGTERM, SIGHUP}));
  Api interruptible = api.another(signals.get());
  return exit_code_after(serve_viewers(interruptible, options.sandbox_id, address), signals);
}

}  // namespace dsec::cli
