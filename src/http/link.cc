#include "http/link.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>

#include "async/event.h"
#include "async/workers.h"
#include "http/tls.h"

namespace dsec::http {
namespace {

constexpr size_t kLongestReply = kGiB;

using Addresses = Result<std::vector<SocketAddress>>;

bool is_ready(int socket, short events) {
  pollfd watched{.fd = socket, .events = events};
  return poll(&watched, 1, 0) > 0;
}

Task<Addresses> look_up(HostPort where, Deadline deadline) {
  if (in6_addr bytes{}; inet_pton(AF_INET, where.host.c_str(), &bytes) == 1 ||
                        inet_pton(AF_INET6, where.host.c_str(), &bytes) == 1) {
    co_return resolve(where);
  }
  struct Lookup {
    Addresses found;
    Event ended;
  };
  static auto* const resolvers = new Workers("dsec-resolve", 4);
  const auto lookup = std::make_shared<Lookup>();
  resolvers->submit([where, deadline, lookup] {
    if (Clock::now() < deadline) {
      post([lookup, found = resolve(where)] {
        lookup->found = found;
        lookup->ended.set();
      });
    }
  });
  if (!co_await lookup->ended.wait(deadline)) {
    co_return fail(Code::node_unavailable, "its name was not found in time");
  }
  co_return lookup->found;
}

Task<Result<Stream>> dial(const SocketAddress& address, Deadline deadline) {
  DSEC_CO_TRY(made, own_fd(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                           "make a socket"));
  const int on = 1;
  setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(made.get(), address.get(), address.size) < 0 && errno != EINPROGRESS) {
    co_return fail_errno("connect");
  }
  Stream stream(std::move(made));
  DSEC_CO_CHECK(co_await stream.wait_connected(deadline));
  co_return std::move(stream);
}

Task<Result<Stream>> reach(const Origin& origin, const Tls* tls, Deadline deadline) {
  DSEC_CO_TRY(addresses, co_await look_up(origin.server, deadline));
  auto dialed = co_await dial(addresses.front(), deadline);
  for (size_t next = 1; !dialed && next < addresses.size(); ++next) {
    dialed = co_await dial(addresses[next], deadline);
  }
  if (!dialed || !origin.secure) {
    co_return dialed;
  }
  DSEC_CO_TRY(secured, tls->secure(dialed->release(), origin.server.host));
  Stream stream(std::move(secured.plain));
  while (!is_ready(stream.fd(), POLLIN)) {
    DSEC_CO_CHECK(co_await stream.wait_readable(deadline));
  }
  DSEC_CO_CHECK(secured.take_verdict(stream.fd()));
  co_return std::move(stream);
}

}  // namespace

Fields end_to_end(const Fields& headers) {
  constexpr std::string_view kOfOneLink[] = {
      "Connection",     "Keep-Alive",        "Host",   "Expect", "Date",
      "Content-Length", "Transfer-Encoding", "Upgrade"};
  Fields kept = headers;
  std::erase_if(kept, [&](const auto& header) {
    return std::ranges::any_of(kOfOneLink,
                               [&](auto name) { return equal_ignoring_case(header.first, name); });
  });
  return kept;
}

Task<Result<std::unique_ptr<Link>>> Link::open(const Origin& origin, const Tls* tls,
                                               Deadline deadline) {
  auto stream = co_await reach(origin, tls, deadline);
  if (!stream) {
    co_return fail(Code::node_unavailable, origin.authority, ": ", stream.error().message);
  }
  co_return std::make_unique<Link>(origin, std::move(*stream));
}

Failure Link::broken(std::string_view reason) const {
  return Failure(
      Error{Code::node_unavailable, cat(origin_.authority, ": ", reason), Executed::unknown});
}

Result<> Link::go_on(const Patience& patience) const {
  if (Clock::now() >= patience.deadline) {
    return broken("no answer in time");
  }
  return patience.check ? patience.check() : ok();
}

void Link::cut() {
  is_cut_ = true;
  shutdown(stream_.fd(), SHUT_RDWR);
}

bool Link::is_reusable() const {
  return !is_cut_ && parser_.done() && parser_.head().keep_alive && !parser_.has_input() &&
         !is_ready(stream_.fd(), POLLIN);
}

Task<Result<>> Link::begin(const Message& message, std::optional<uint64_t> length,
                           const Patience& patience) {
  if (parser_.done()) {
    parser_.next_message();
  }
  std::string text = cat(message.method, ' ', origin_.prefix, message.target, " HTTP/1.1\r\n");
  if (find_header(message.headers, "Host").empty()) {
    DSEC_CO_CHECK(append_header(text, "Host", origin_.authority));
  }
  for (const auto& [name, value] : message.headers) {
    DSEC_CO_CHECK(append_header(text, name, value));
  }
  if (!length) {
    text += "Transfer-Encoding: chunked\r\n";
  } else if (*length > 0 || message.method != "GET") {
    text += cat("Content-Length: ", *length, "\r\n");
  }
  text.append("\r\n").append(message.body);
  co_return co_await write(text, patience);
}

Task<Result<>> Link::write(std::string_view bytes, const Patience& patience) {
  while (!bytes.empty()) {
    const ssize_t count = send(stream_.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN || errno == EINTR) {
      co_await stream_.wait_writable(std::min(patience.deadline, after(1s)));
      DSEC_CO_CHECK(go_on(patience));
    } else {
      co_return broken(std::strerror(errno));
    }
  }
  co_return ok();
}

Task<Result<>> Link::receive(const Patience& patience) {
  while (true) {
    const auto count =
        co_await stream_.read_some(parser_.space(), std::min(patience.deadline, after(1s)));
    if (count) {
      parser_.received(*count);
      co_return *count > 0 || parser_.end_of_input() ? ok() : broken("it closed the connection");
    }
    DSEC_CO_CHECK(count.error().os_error == ETIMEDOUT ? go_on(patience)
                                                      : broken(count.error().message));
  }
}

Task<Result<>> Link::read_head(const Patience& patience) {
  while (true) {
    const auto complete = parser_.parse_head();
    if (!complete || *complete) {
      co_return complete ? ok() : broken(complete.error().message);
    }
    DSEC_CO_CHECK(co_await receive(patience));
  }
}

Task<Result<std::string_view>> Link::read_some(const Patience& patience) {
  while (true) {
    const auto piece = parser_.parse_body();
    if (!piece) {
      co_return broken(piece.error().message);
    }
    if (!piece->empty() || parser_.done()) {
      co_return piece;
    }
    DSEC_CO_CHECK(co_await receive(patience));
  }
}

Task<Result<std::string>> Link::read_all(const Patience& patience) {
  std::string body;
  while (!parser_.done()) {
    DSEC_CO_TRY(piece, co_await read_some(patience));
    if (body.size() + piece.size() > kLongestReply) {
      co_return broken("its answer is too long");
    }
    body += piece;
  }
  co_return body;
}

Task<Result<Reply>> Link::exchange(const Message& message, const Patience& patience) {
  DSEC_CO_CHECK(co_await begin(message, message.body.size(), patience));
  DSEC_CO_CHECK(co_await read_head(patience));
  DSEC_CO_TRY(body, co_await read_all(patience));
  co_return Reply{head().status, end_to_end(head().headers), std::move(body)};
}

}  // namespace dsec::http
