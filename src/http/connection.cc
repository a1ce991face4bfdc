#include "http/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "http/answer_head.h"
#include "http/request_id.h"

namespace dsec::http {
namespace {

// An unread body up to this size is read and dropped, to keep the connection.
constexpr uint64_t kWorthDiscarding = 64 * kKiB;
constexpr Duration kLingerSilence = 5s;
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

// A socket's failure is the client's doing, and must not read as a platform fault.
Failure client_failure(const Error& error, std::string_view late) {
  if (error.os_error == ETIMEDOUT) {
    return fail(Code::request_timeout, late);
  }
  return fail(Code::invalid_request, "the client is gone: ", error.message);
}

}  // namespace

Connection::Connection(std::shared_ptr<Service> service, Fd socket, bool from_loopback)
    : service_(std::move(service)),
      stream_(std::move(socket)),
      seat_(service_->seats, stream_.fd()),
      from_loopback_(from_loopback) {}

Task<> Connection::serve() {
  while (true) {
    if (!parser_.has_input()) {
      const auto received = co_await receive(after(service_->limits.keep_alive));
      if (!received) {
        co_return;
      }
    }
    co_await answer_request();
    if (progress_.answer != Answer::complete || !progress_.keep_alive) {
      break;
    }
    if (!parser_.done()) {
      const auto discarded = co_await discard_body();
      if (!discarded) {
        break;
      }
    }
    parser_.next_message();
    target_ = {};
    seat_.enter(Phase::idle);
  }
  co_await close_gently();
}

Task<> Connection::answer_request() {
  progress_ = {};
  auto handled = co_await read_head();
  progress_.request_id = request_id_for(find_header(parser_.head().headers, kRequestIdHeader));
  if (handled) {
    handled = co_await run_handler();
  }
  if (progress_.answer != Answer::none) {
    co_return;
  }
  if (handled) {
    handled = Failure(Error{Code::internal, "the handler gave no answer", Executed::unknown});
  }
  const auto rendered = service_->handlers.render_error(handled.error());
  co_await respond(rendered.first, rendered.second);
}

Task<Result<>> Connection::run_handler() {
  seat_.enter(Phase::busy);
  std::string reason = "an unknown exception";
  try {
    co_return co_await service_->handlers.handle(*this);
  } catch (const std::exception& exception) {
    reason = exception.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  log_warning("request ", progress_.request_id, " failed: ", reason);
  co_return Failure(Error{Code::internal, cat("unexpected failure: ", reason), Executed::unknown});
}

Task<Result<>> Connection::receive(Deadline deadline) {
  const auto count = co_await stream_.read_some(parser_.space(), deadline);
  if (seat_.evicted()) {
    co_return fail(Code::request_timeout, "the client stopped sending, and the server is full");
  }
  if (!count) {
    co_return client_failure(count.error(), "the client stopped sending its request");
  }
  if (*count == 0) {
    co_return fail(Code::invalid_request, "the client closed before its request's end");
  }
  parser_.received(*count);
  co_return ok();
}

Task<Result<>> Connection::read_head() {
  // Still idle: a client that trickles a head has no claim on its seat.
  seat_.enter(Phase::idle);
  const Deadline deadline = after(service_->limits.head);
  while (true) {
    DSEC_CO_TRY(complete, parser_.parse_head());
    if (complete) {
      break;
    }
    DSEC_CO_CHECK(co_await receive(deadline));
  }
  const MessageHead& head = parser_.head();
  progress_.keep_alive = head.keep_alive;
  progress_.owes_continue =
      !parser_.done() && !head.http_1_0 && equal_ignoring_case(header("Expect"), "100-continue");
  DSEC_CO_TRY(target, parse_target(head.target));
  target_ = std::move(target);
  co_return ok();
}

std::string_view Connection::header(std::string_view name) const {
  if (equal_ignoring_case(name, kRequestIdHeader)) {
    return progress_.request_id;
  }
  return find_header(parser_.head().headers, name);
}

bool Connection::client_gone() const {
  pollfd socket{.fd = stream_.fd(), .events = POLLRDHUP};
  return poll(&socket, 1, 0) > 0;
}

Task<Result<std::string_view>> Connection::next_piece() {
  if (progress_.owes_continue && progress_.answer == Answer::none) {
    progress_.owes_continue = false;
    DSEC_CO_CHECK(co_await send(kContinue));
  }
  while (true) {
    DSEC_CO_TRY(piece, parser_.parse_body());
    if (!piece.empty() || parser_.done()) {
      co_return piece;
    }
    if (progress_.stopped_reading) {
      co_return fail(Code::invalid_request, "the rest of the body is not wanted");
    }
    seat_.enter(Phase::stalled);
    auto received = co_await receive(after(service_->limits.read));
    seat_.enter(Phase::busy);
    DSEC_CO_CHECK(std::move(received));
  }
}

Task<Result<std::string_view>> Connection::read_some() {
  auto piece = co_await next_piece();
  if (!piece) {
    progress_.keep_alive = false;
  }
  co_return piece;
}

void Connection::stop_reading() {
  progress_.stopped_reading = true;
  stream_.abandon_read();
}

Task<Result<std::string>> Connection::read_all(size_t limit) {
  const uint64_t declared = parser_.body_left().value_or(0);
  if (declared > limit) {
    co_return fail(Code::too_large, "the body has ", declared, " bytes; the limit is ", limit);
  }
  std::string body;
  body.reserve(declared);
  while (!parser_.done()) {
    DSEC_CO_TRY(piece, co_await read_some());
    if (piece.size() > limit - body.size()) {
      co_return fail(Code::too_large, "the body is longer than the limit of ", limit, " bytes");
    }
    body += piece;
  }
  co_return body;
}

Task<Result<>> Connection::discard_body() {
  while (!parser_.done()) {
    DSEC_CO_TRY(piece, parser_.parse_body());
    if (piece.empty() && !parser_.done()) {
      seat_.enter(Phase::idle);
      DSEC_CO_CHECK(co_await receive(after(kLingerSilence)));
    }
  }
  co_return ok();
}

Task<Result<>> Connection::send(std::string_view first, std::string_view second) {
  seat_.enter(Phase::stalled);
  const auto sent = co_await stream_.write(first, second, service_->limits.write);
  seat_.enter(Phase::busy);
  if (!sent) {
    progress_.answer = Answer::broken;
    co_return client_failure(sent.error(), "the client stopped reading the answer");
  }
  co_return ok();
}

void Connection::send_interim() {
  if (progress_.answer != Answer::none || !parser_.done() || parser_.head().http_1_0) {
    return;
  }
  const ssize_t sent =
      ::send(stream_.fd(), kContinue.data(), kContinue.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0 && sent < std::ssize(kContinue)) {
    progress_.answer = Answer::broken;
  }
}

Result<std::string> Connection::start_answer(const Head& head, std::optional<size_t> length,
                                             Answer state) {
  if (progress_.answer != Answer::none) {
    return fail(Code::internal, "the request has been answered already");
  }
  const bool http_1_0 = parser_.head().http_1_0;
  if (progress_.keep_alive && !parser_.done()) {
    // A client that waits for "100 Continue" may or may not send its body now.
    const auto left = parser_.body_left();
    progress_.keep_alive = !progress_.owes_continue && left && *left <= kWorthDiscarding;
  }
  if (http_1_0 && !length) {
    progress_.keep_alive = false;
  }
  const Framing framing{length, progress_.keep_alive, http_1_0, progress_.request_id};
  DSEC_TRY(text, format_answer_head(head, framing));
  progress_.sends_body = may_have_body(head.status) && method() != "HEAD";
  progress_.in_chunks = !length && !http_1_0;
  progress_.answer = state;
  return std::move(text);
}

Task<Result<>> Connection::respond(const Head& head, std::string_view body) {
  DSEC_CO_TRY(text, start_answer(head, body.size(), Answer::complete));
  if (!progress_.sends_body) {
    body = {};
  }
  co_return co_await send(text, body);
}

Task<Result<>> Connection::begin(const Head& head) {
  DSEC_CO_TRY(text, start_answer(head, head.length, Answer::streaming));
  co_return co_await send(text);
}

Task<Result<>> Connection::write(std::string_view bytes) {
  if (progress_.answer != Answer::streaming) {
    co_return fail(Code::internal, "write outside a streamed answer");
  }
  // An empty chunk would end the body.
  if (bytes.empty() || !progress_.sends_body) {
    co_return ok();
  }
  if (!progress_.in_chunks) {
    co_return co_await send(bytes);
  }
  // The copy buys one system call for the chunk, line break included: some clients pass a chunk
  // on only once that has come.
  std::string chunk;
  frame_chunk(chunk, bytes);
  co_return co_await send(chunk);
}

Task<Result<>> Connection::finish() {
  if (progress_.answer != Answer::streaming) {
    co_return fail(Code::internal, "finish outside a streamed answer");
  }
  progress_.answer = Answer::complete;
  if (!progress_.in_chunks || !progress_.sends_body) {
    co_return ok();
  }
  co_return co_await send(kLastChunk);
}

Task<Result<Fd>> Connection::switch_protocols(std::string_view name, const Fields& headers) {
  std::string head =
      cat("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ", name, "\r\n");
  DSEC_CO_CHECK(append_headers(head, headers, progress_.request_id));
  DSEC_CO_TRY(socket, own_fd(fcntl(stream_.fd(), F_DUPFD_CLOEXEC, 0), "take the connection"));
  progress_.answer = Answer::complete;
  progress_.keep_alive = false;
  DSEC_CO_CHECK(co_await send(head, "\r\n"));
  co_return std::move(socket);
}

// Closing with unread input sends a reset, which can destroy the answer on its way.
Task<> Connection::close_gently() {
  const bool cut_without_chunks = progress_.answer == Answer::streaming && parser_.head().http_1_0;
  if (cut_without_chunks || progress_.answer == Answer::broken) {
    // Here a reset is wanted: a plain close would look like the body's end.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(stream_.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    co_return;
  }
  shutdown(stream_.fd(), SHUT_WR);
  seat_.enter(Phase::idle);
  const Deadline deadline = after(service_->limits.linger);
  // Shared by all connections, since nobody looks at it.
  static std::array<char, 64 * kKiB> bin;
  while (Clock::now() < deadline) {
    const auto count = co_await stream_.read_some(bin, std::min(deadline, after(kLingerSilence)));
    if (!count || *count == 0) {
      break;
    }
  }
}

}  // namespace dsec::http
