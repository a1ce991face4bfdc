#include "loopback.h"

#include "http/address.h"

namespace dsec::http {
namespace {

std::pair<Head, std::string> render_error(const Error& error) {
  const CodeTraits& code = traits(error.code);
  return {Head{code.http_status}, cat(code.name, ": ", error.message)};
}

Task<> wait_for(Event& event) { co_await event.wait(); }

}  // namespace

LoopbackServer::LoopbackServer(Handler handler, const Limits& limits, const std::string& address)
    : server_(Server::listen(address, limits).value()) {
  spawn(server_->serve({std::move(handler), render_error}));
  loop_ = std::thread([this] { run_loop(wait_for(stop_)); });
}

LoopbackServer::~LoopbackServer() {
  post([this] { stop_.set(); });
  loop_.join();
}

Task<Result<>> echo(Exchange& exchange) {
  DSEC_CO_TRY(body, co_await exchange.read_all(kMiB));
  std::string text(exchange.method());
  for (const std::string& segment : exchange.segments()) {
    text += cat(" [", segment, "]");
  }
  for (const auto& [name, value] : exchange.query()) {
    text += cat(" {", name, "=", value, "}");
  }
  text += cat(" <", body, ">");
  const Head head{200, "text/plain"};
  co_return co_await exchange.respond(head, text);
}

RawSocket::RawSocket(const LoopbackServer& server) {
  const HostPort where = parse_host_port(server.url().substr(std::strlen("http://"))).value();
  const SocketAddress address = resolve(where).value().front();
  socket_.reset(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 10};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  EXPECT_EQ(connect(socket_.get(), address.get(), address.size), 0);
}

bool RawSocket::send(std::string_view bytes) {
  return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

std::string RawSocket::read_until(std::string_view text) {
  std::string received;
  while (received.find(text) == std::string::npos) {
    char buffer[65536];
    const ssize_t count = recv(socket_.get(), buffer, sizeof buffer, 0);
    if (count <= 0) {
      ending_ = count == 0 ? 0 : errno;
      break;
    }
    received.append(buffer, static_cast<size_t>(count));
  }
  return received;
}

}  // namespace dsec::http
