#include "cli/local_port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <csignal>
#include <list>

#include "cli/display.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr size_t kPieceBytes = 64 * kKiB;

// One of a client's two connections. Nothing is read for it while it has bytes to take.
struct End {
  Fd socket;
  std::string unsent;
  bool drained = false;  // It sends no more.
};

struct Joined {
  End local, remote;
};

pollfd watch(const End& end, const End& other) {
  const int events =
      (other.unsent.empty() && !end.drained ? POLLIN : 0) | (end.unsent.empty() ? 0 : POLLOUT);
  // Otherwise a hang-up would be reported over and over.
  return {.fd = events != 0 ? end.socket.get() : -1, .events = static_cast<short>(events)};
}

// Moves what can be moved without waiting. False if `from` has failed.
bool forward(End& from, End& to) {
  const auto must_wait = [] { return errno == EAGAIN || errno == EINTR; };
  if (to.unsent.empty() && !from.drained) {
    char piece[kPieceBytes];
    const ssize_t count = recv(from.socket.get(), piece, sizeof piece, 0);
    if (count < 0) {
      return must_wait();
    }
    to.unsent.assign(piece, static_cast<size_t>(count));
    if (count == 0) {
      from.drained = true;
      shutdown(to.socket.get(), SHUT_WR);
    }
  }
  if (to.unsent.empty()) {
    return true;
  }
  const ssize_t count = send(to.socket.get(), to.unsent.data(), to.unsent.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    to.unsent.erase(0, static_cast<size_t>(count));
  } else if (!must_wait()) {
    // It takes no more, but what it has sent is still passed on.
    to.unsent.clear();
    from.drained = true;
  }
  return true;
}

bool has_ended(Joined& pair) {
  return !forward(pair.remote, pair.local) || !forward(pair.local, pair.remote) ||
         (pair.local.drained && pair.remote.drained);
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
  DSEC_SYS(listen(listener.get(), SOMAXCONN), "listen on ", name);
  DSEC_SYS(getsockname(listener.get(), address.get(), &address.size), "find the port");
  return std::move(listener);
}

Result<http::Tunnel> open_tunnel(Api& api, const LocalPort& port) {
  DSEC_CHECK(api.open(port.open));
  return api.take_tunnel();
}

Result<> admit(Api& api, const LocalPort& port, const Fd& listener, std::list<Joined>& pairs) {
  Fd local(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!local) {
    return errno == EAGAIN || errno == ECONNABORTED ? ok() : fail_errno("accept ", port.client);
  }
  if (pairs.size() >= port.most_connections) {
    notify(cat(port.client, " was turned away, since ", pairs.size(), " are connected"));
    return {};
  }
  auto tunnel = open_tunnel(api, port);
  if (tunnel) {
    pairs.push_back({{std::move(local), std::move(tunnel->received)}, {std::move(tunnel->socket)}});
    return {};
  }
  const Error& error = tunnel.error();
  if (was_interrupted(error) || error.code == Code::sandbox_stopped ||
      error.code == Code::sandbox_lost || error.code == Code::not_found) {
    return Failure(error);
  }
  notify(cat(port.client, " was turned away: ", error.message));
  return {};
}

Result<> serve_clients(Api& api, const LocalPort& port, http::SocketAddress address) {
  DSEC_TRY(listener, listen_on(address));
  if (port.tries_first) {
    DSEC_CHECK(open_tunnel(api, port));
  }
  notify(port.warning);
  DSEC_CHECK(print(http::local_name(address) + '\n'));

  std::list<Joined> pairs;
  while (true) {
    std::vector<pollfd> watched{{.fd = api.interrupt(), .events = POLLIN},
                                {.fd = listener.get(), .events = POLLIN}};
    for (const Joined& pair : pairs) {
      watched.push_back(watch(pair.local, pair.remote));
      watched.push_back(watch(pair.remote, pair.local));
    }
    DSEC_SYS(TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)), "wait for clients");
    DSEC_CHECK(pause_for(Duration(), api.interrupt()));
    auto pair = pairs.begin();
    for (size_t index = 2; index < watched.size(); index += 2) {
      const bool stirred = (watched[index].revents | watched[index + 1].revents) != 0;
      pair = stirred && has_ended(*pair) ? pairs.erase(pair) : std::next(pair);
    }
    if (watched[1].revents != 0) {
      DSEC_CHECK(admit(api, port, listener, pairs));
    }
  }
}

}  // namespace

Result<int> serve_local_port(Api& api, const LocalPort& port) {
  DSEC_TRY(address, loopback_address(port.listen));
  DSEC_TRY(signals, catch_signals({SIGINT, SIGTERM, SIGHUP}));
  Api interruptible = api.another(signals.get());
  return exit_code_after(serve_clients(interruptible, port, address), signals);
}

}  // namespace dsec::cli
