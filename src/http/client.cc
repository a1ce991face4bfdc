#include "http/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <climits>

#include "http/tls.h"

namespace dsec::http {
namespace {

constexpr Duration kConnectPatience = 10s;
constexpr unsigned kSwitching = 101;

Failure perhaps_executed(Error error) {
  error.executed = Executed::unknown;
  return Failure(std::move(error));
}

bool asks_to_switch(const Request& request) {
  return std::ranges::any_of(request.headers, [](const auto& header) {
    return equal_ignoring_case(header.first, "Upgrade");
  });
}

}  // namespace

Result<Client> Client::for_url(std::string_view url, int interrupt) {
  DSEC_TRY(origin, parse_origin(url));
  Client client;
  client.authority_ = origin.authority;
  client.server_ = origin.server;
  client.prefix_ = origin.prefix;
  client.secure_ = origin.secure;
  client.interrupt_ = interrupt;
  return client;
}

Result<short> Client::wait(short events, Duration patience) {
  pollfd watched[] = {{.fd = socket_.get(), .events = events},
                      {.fd = interrupt_, .events = POLLIN}};
  const int64_t millis = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  const auto timeout = static_cast<int>(std::min<int64_t>(millis, INT_MAX));
  const auto ready = TEMP_FAILURE_RETRY(poll(watched, 2, timeout));
  if (ready >= 0) {
    if (ready > 0 && watched[1].revents == 0) {
      return watched[0].revents;
    }
    errno = ready == 0 ? ETIMEDOUT : ECANCELED;
  }
  return fail_errno("wait for ", authority_);
}

bool Client::can_reuse() const {
  if (!socket_ || answered_early_ || !parser_.done() || !parser_.head().keep_alive) {
    return false;
  }
  // Between answers, anything to read is the server's goodbye.
  pollfd socket{.fd = socket_.get(), .events = POLLIN};
  return !parser_.has_input() && poll(&socket, 1, 0) == 0;
}

Result<> Client::connect_to(const SocketAddress& address) {
  socket_.reset(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  DSEC_SYS(socket_.get(), "make a socket");
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  int error = ::connect(socket_.get(), address.get(), address.size) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    DSEC_CHECK(wait(POLLOUT, kConnectPatience));
    socklen_t size = sizeof error;
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0) {
    errno = error;
    return fail_errno("connect to ", authority_);
  }
  return {};
}

Result<> Client::connect() {
  parser_ = Parser(Parser::Kind::responses);
  DSEC_TRY(addresses, resolve(server_));
  Result<> connected;
  for (const SocketAddress& address : addresses) {
    connected = connect_to(address);
    if (connected) {
      break;
    }
    hang_up();
  }
  return connected && secure_ ? shake_hands() : connected;
}

Result<> Client::shake_hands() {
  static const auto trust = Tls::for_client({});
  DSEC_CHECK(trust);
  DSEC_TRY(secured, (*trust)->secure(std::move(socket_), server_.host));
  socket_ = std::move(secured.plain);
  const auto ready = wait(POLLIN, kConnectPatience);
  auto shaken = ready ? secured.take_verdict(socket_.get()) : Failure(ready.error());
  if (!shaken) {
    hang_up();
    return fail_within(shaken.error(), authority_);
  }
  return {};
}

Result<std::string> Client::format_head(const Request& request) const {
  std::string head = cat(request.method, ' ', prefix_, format_target(request.target));
  head += " HTTP/1.1\r\n";
  DSEC_CHECK(append_header(head, "Host", authority_));
  for (const auto& [name, value] : request.headers) {
    DSEC_CHECK(append_header(head, name, value));
  }
  if (request.write_body) {
    head += "Transfer-Encoding: chunked\r\n";
  } else if (request.method != "GET" || !request.body.empty()) {
    head += cat("Content-Length: ", request.body.size(), "\r\n");
  }
  return head + "\r\n";
}

// Stops when the server answers: it has refused the body, and may not be reading it.
Result<> Client::send_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    DSEC_TRY(events, wait(POLLIN | POLLOUT, patience_));
    if ((events & POLLIN) != 0) {
      answered_early_ = true;
      return fail(Code::internal, "the server answered before the request's end");
    }
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno != EAGAIN && errno != EINTR) {
      return fail_errno("send to ", authority_);
    }
  }
  return {};
}

Result<> Client::send_request(std::string head, const Request& request) {
  if (!request.write_body) {
    return send_bytes(head.append(request.body));
  }
  DSEC_CHECK(send_bytes(head));
  std::string chunk;
  DSEC_CHECK(request.write_body([&](std::string_view piece) {
    if (piece.empty()) {
      return ok();
    }
    frame_chunk(chunk, piece);
    return send_bytes(chunk);
  }));
  return send_bytes(kLastChunk);
}

Result<> Client::receive() {
  DSEC_CHECK(wait(POLLIN, patience_));
  const std::span<char> space = parser_.space();
  const ssize_t count = recv(socket_.get(), space.data(), space.size(), 0);
  if (count > 0) {
    parser_.received(static_cast<size_t>(count));
    return {};
  }
  if (count == 0) {
    if (parser_.end_of_input()) {
      return {};
    }
    errno = ECONNRESET;
    return fail_errno(authority_, " closed the connection before its answer's end");
  }
  if (errno == EAGAIN || errno == EINTR) {
    return {};
  }
  return fail_errno("read from ", authority_);
}

Result<> Client::read_head(bool may_switch) {
  while (true) {
    DSEC_TRY(complete, parser_.parse_head());
    if (!complete) {
      DSEC_CHECK(receive());
    } else if (parser_.head().status < 200 &&
               !(may_switch && parser_.head().status == kSwitching)) {
      parser_.next_message();
    } else {
      return {};
    }
  }
}

Result<MessageHead> Client::send(const Request& request) {
  DSEC_TRY(head, format_head(request));
  if (can_reuse()) {
    parser_.next_message();
  } else {
    DSEC_CHECK(connect());
  }
  patience_ = request.patience;
  answered_early_ = false;
  auto exchanged = send_request(std::move(head), request);
  if (exchanged || answered_early_) {
    exchanged = read_head(asks_to_switch(request));
  }
  if (!exchanged) {
    hang_up();
    return perhaps_executed(exchanged.error());
  }
  return parser_.head();
}

Result<Tunnel> Client::take_tunnel() {
  if (!socket_ || parser_.head().status != kSwitching) {
    return fail(Code::invalid_request, authority_, " did not switch protocols; a proxy on the way ",
                "must pass the Upgrade header on");
  }
  return Tunnel{std::move(socket_), parser_.take_input()};
}

Result<std::string_view> Client::read_some() {
  while (true) {
    auto piece = parser_.parse_body();
    if (!piece) {
      return perhaps_executed(piece.error());
    }
    if (!piece->empty() || parser_.done()) {
      return piece;
    }
    if (auto received = receive(); !received) {
      return perhaps_executed(received.error());
    }
  }
}

Result<std::string> Client::read_all(size_t limit) {
  std::string body;
  while (!parser_.done()) {
    DSEC_TRY(piece, read_some());
    if (piece.size() > limit - body.size()) {
      return fail(Code::too_large, "the answer of ", authority_, " passes ", limit, " bytes");
    }
    body += piece;
  }
  return body;
}

}  // namespace dsec::http
