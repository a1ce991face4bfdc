#include "http/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include <climits>

#include "base/log.h"
#include "http/address.h"
#include "http/connection.h"
#include "http/tls.h"

namespace dsec::http {
namespace {

Result<> set_option(const Fd& socket, int level, int option, int value) {
  DSEC_SYS(setsockopt(socket.get(), level, option, &value, sizeof value), "set a socket option");
  return {};
}

Result<Fd> listen_at(const SocketAddress& address, const std::string& name) {
  DSEC_TRY(listener, own_fd(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                            "make a socket for ", name));
  DSEC_CHECK(set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1));
  // Accepted sockets inherit these. Probes find clients whose machine has vanished.
  DSEC_CHECK(set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1));
  DSEC_CHECK(set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1));
  DSEC_CHECK(set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 120));
  DSEC_CHECK(set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, 20));
  if (address.family() == AF_INET6) {
    DSEC_CHECK(set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0));
  }
  DSEC_SYS(bind(listener.get(), address.get(), address.size), "listen on ", name);
  // The kernel cuts the backlog to net.core.somaxconn.
  DSEC_SYS(::listen(listener.get(), INT_MAX), "listen on ", name);
  return std::move(listener);
}

size_t half_the_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<size_t>(limit.rlim_cur / 2, 1);
}

bool out_of_resources(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

Task<> serve_connection(std::unique_ptr<Connection> connection) { co_await connection->serve(); }

Task<> accept_connections(std::shared_ptr<Stream> listener, std::shared_ptr<Service> service) {
  constexpr unsigned kAcceptsPerTurn = 64;
  constexpr Duration kBackOff = 10ms;
  Deadline next_warning;
  for (unsigned accepts = 1;; ++accepts) {
    SocketAddress peer;
    Fd socket(accept4(listener->fd(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    const int error = errno;
    if (socket) {
      co_await service->seats.make_room(service->limits);
      auto secured =
          service->tls ? service->tls->secure(std::move(socket)) : Secured{std::move(socket)};
      if (secured) {
        spawn(serve_connection(
            std::make_unique<Connection>(service, std::move(secured->plain), is_loopback(peer))));
      }
    } else if (error == EAGAIN) {
      co_await listener->wait_readable(kNever);
    } else if (error == EINVAL) {
      co_return;  // The server has been destroyed.
    } else if (out_of_resources(error)) {
      if (Clock::now() >= next_warning) {
        log_warning("cannot accept connections: ", std::strerror(error));
        next_warning = after(1min);
      }
      service->seats.evict_one(service->limits);
      co_await sleep_for(kBackOff);
    }
    // Any other error belongs to one connection, which is gone.
    if (accepts % kAcceptsPerTurn == 0) {
      co_await sleep_for(Duration::zero());
    }
  }
}

class Listener final : public Server {
 public:
  Listener(Fd socket, std::string url, const Limits& limits)
      : stream_(std::make_shared<Stream>(std::move(socket))),
        url_(std::move(url)),
        limits_(limits) {}
  ~Listener() override { shutdown(stream_->fd(), SHUT_RDWR); }

  std::string url() const override { return url_; }

  void secure_with(std::shared_ptr<Tls> tls) override {
    tls_ = std::move(tls);
    url_.insert(url_.find(':'), "s");
  }

  Task<> serve(Handlers handlers) override {
    auto service = std::make_shared<Service>();
    service->handlers = std::move(handlers);
    service->limits = limits_;
    service->tls = tls_;
    if (limits_.connections == 0) {
      // With TLS, a connection has three.
      service->limits.connections = tls_ ? half_the_descriptors() / 3 + 1 : half_the_descriptors();
    }
    return accept_connections(stream_, std::move(service));
  }

 private:
  std::shared_ptr<Stream> stream_;
  std::string url_;
  Limits limits_;
  std::shared_ptr<Tls> tls_;
};

}  // namespace

std::unique_ptr<Server> Server::adopt(Fd listener, const Limits& limits) {
  SocketAddress bound;
  getsockname(listener.get(), bound.get(), &bound.size);
  return std::make_unique<Listener>(std::move(listener), cat("http://", local_name(bound)), limits);
}

Result<std::unique_ptr<Server>> Server::listen(const std::string& address, const Limits& limits) {
  DSEC_TRY(where, parse_host_port(address));
  DSEC_TRY(candidates, resolve(where));
  // The first alone: to fall back on another would hide a server that has the port already.
  DSEC_TRY(socket, listen_at(candidates.front(), address));
  return adopt(std::move(socket), limits);
}

}  // namespace dsec::http
