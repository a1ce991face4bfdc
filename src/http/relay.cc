#include "http/relay.h"

#include "http/answer_head.h"
#include "http/proxy.h"
#include "http/request_id.h"

namespace dsec::http {
namespace {

// A body up to this size goes in one write with its head.
constexpr size_t kShortBody = 128 * kKiB;

// The server at the other end cuts a tunnel that is idle.
class FarEnd final : public Upstream {
 public:
  FarEnd(Fd socket, const std::function<Result<>()>& still_there)
      : Upstream(std::move(socket), 366 * 24h), still_there_(still_there) {}

 private:
  Task<Result<>> wake() override { co_return ok(); }
  Result<> check() override { return still_there_(); }

  const std::function<Result<>()>& still_there_;
};

class Relayed {
 public:
  Relayed(Exchange& exchange, Link& link, const std::function<Result<>()>& still_there)
      : exchange_(exchange), link_(link), still_there_(still_there) {
    patience_.check = [this] {
      return exchange_.client_gone() ? fail(Code::request_timeout, "the client has gone")
                                     : still_there_();
    };
  }

  Task<Result<>> run(Message& message) {
    const MessageHead& request = exchange_.request();
    if (const std::string_view upgrade = exchange_.header("Upgrade"); !upgrade.empty()) {
      message.headers.emplace_back("Connection", "Upgrade");
      message.headers.emplace_back("Upgrade", upgrade);
    }
    std::optional<uint64_t> length;
    if (!has_chunked_body(request)) {
      length = request.content_length.value_or(0);
    }
    if (length && *length <= kShortBody) {
      DSEC_CO_TRY(body, co_await exchange_.read_all(kShortBody));
      message.body = std::move(body);
      DSEC_CO_CHECK(co_await link_.begin(message, length, patience_));
      co_return co_await pass_answer();
    }
    DSEC_CO_CHECK(co_await link_.begin(message, length, patience_));
    spawn(pass_body(!length));
    const auto answered = co_await pass_answer();
    const std::optional<Error> callers_fault = body_failure_;
    if (!body_ended_.is_set()) {
      link_.cut();
      exchange_.stop_reading();
      co_await body_ended_.wait();
    }
    co_return !answered && callers_fault ? Failure(*callers_fault) : answered;
  }

 private:
  // A server that takes no more of it may still answer.
  Task<> pass_body(bool in_chunks) {
    std::string chunk;
    for (bool more = true; more;) {
      const auto piece = co_await exchange_.read_some();
      if (!piece) {
        body_failure_ = piece.error();
        body_failure_->executed = Executed::unknown;
        link_.cut();
        break;
      }
      std::string_view bytes = *piece;
      if (in_chunks && bytes.empty()) {
        bytes = kLastChunk;
      } else if (in_chunks) {
        frame_chunk(chunk, bytes);
        bytes = chunk;
      }
      const auto written = co_await link_.write(bytes, patience_);
      more = written && !piece->empty();
    }
    body_ended_.set();
  }

  Task<Result<>> pass_answer() {
    DSEC_CO_CHECK(co_await link_.read_head(patience_));
    const MessageHead& given = link_.head();
    const Head head{given.status, "", end_to_end(given.headers), given.content_length};
    if (head.status == 101) {
      const std::string name(find_header(given.headers, "Upgrade"));
      DSEC_CO_TRY(socket, co_await exchange_.switch_protocols(name, head.headers));
      FarEnd far(link_.release(), still_there_);
      link_.cut();
      co_return co_await tunnel_bytes(std::move(socket), far, exchange_.take_input(),
                                      link_.take_input());
    }
    const bool has_body = may_have_body(head.status) && exchange_.method() != "HEAD";
    if (has_body && head.length && *head.length <= kShortBody) {
      DSEC_CO_TRY(body, co_await link_.read_all(patience_));
      co_return co_await exchange_.respond(head, body);
    }
    DSEC_CO_CHECK(co_await exchange_.begin(head));
    for (bool more = has_body; more;) {
      DSEC_CO_TRY(piece, co_await link_.read_some(patience_));
      DSEC_CO_CHECK(co_await exchange_.write(piece));
      more = !piece.empty();
    }
    co_return co_await exchange_.finish();
  }

  Exchange& exchange_;
  Link& link_;
  const std::function<Result<>()>& still_there_;
  Patience patience_;
  std::optional<Error> body_failure_;
  Event body_ended_;
};

}  // namespace

Message message_of(const Exchange& exchange) {
  const MessageHead& request = exchange.request();
  Message message{request.method, target_after(request.target, 0), end_to_end(request.headers)};
  std::erase_if(message.headers, [](const auto& header) {
    return equal_ignoring_case(header.first, kRequestIdHeader);
  });
  if (const std::string_view id = exchange.header(kRequestIdHeader); !id.empty()) {
    message.headers.emplace_back(kRequestIdHeader, id);
  }
  return message;
}

Task<Result<>> relay(Exchange& exchange, Message message, Link& link,
                     const std::function<Result<>()>& still_there) {
  // A port's proxy holds Origin against it.
  if (const std::string_view host = exchange.header("Host"); !host.empty()) {
    message.headers.emplace_back("Host", host);
  }
  Relayed relayed(exchange, link, still_there);
  co_return co_await relayed.run(message);
}

}  // namespace dsec::http
