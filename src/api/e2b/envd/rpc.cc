#include "api/e2b/envd/rpc.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/e2b/errors.h"
#include "base/crypto.h"

namespace dsec::api::e2b {
namespace {

Result<> check_codec(const Call& call) {
  const bool is_json = call.exchange.header("Content-Type").find("json") != std::string_view::npos;
  return is_json ? ok() : not_offered("any codec but JSON");
}

Duration ping_period_of(const Call& call) {
  const auto seconds = parse_number<uint16_t>(call.exchange.header("Keepalive-Ping-Interval"));
  return std::chrono::seconds(std::clamp<int>(seconds.value_or(50), 1, 50));
}

}  // namespace

Result<std::string> user_of(const Call& call) {
  constexpr std::string_view kScheme = "Basic ";
  const std::string_view header = call.exchange.header("Authorization");
  if (!header.starts_with(kScheme)) {
    return "";
  }
  const auto pair = from_base64(header.substr(kScheme.size()));
  if (!pair || pair->size() > 256 || pair->find('\0') != std::string::npos) {
    return fail(Code::invalid_request, "the header Authorization must name a user, in base64");
  }
  return pair->substr(0, pair->find(':'));
}

uint64_t timeout_ms_of(const Call& call) {
  constexpr uint64_t kLongestTimeout = 30ULL * 86400 * 1000;
  return std::min(kLongestTimeout,
                  parse_number<uint64_t>(call.exchange.header("Connect-Timeout-Ms")).value_or(0));
}

Task<Result<>> read_unary(Call& call, Form form) {
  DSEC_CO_CHECK(check_codec(call));
  co_return co_await call.read_body(form);
}

RpcStream::RpcStream(Call& call) : call_(call), ping_period_(ping_period_of(call)) {}

Task<Result<bool>> RpcStream::read(Form form) {
  DSEC_CO_CHECK(check_codec(call_));
  while (true) {
    DSEC_CO_TRY(message, reader_.next());
    if (message) {
      DSEC_CO_CHECK(fill_from_json(form, *message));
      co_return true;
    }
    DSEC_CO_TRY(piece, co_await call_.exchange.read_some());
    if (piece.empty()) {
      co_return reader_.is_between_messages()
          ? Result<bool>(false)
          : fail(Code::invalid_request, "the request ends within a message");
    }
    reader_.feed(piece);
  }
}

Task<Result<>> RpcStream::read_only(Form form) {
  DSEC_CO_TRY(has_one, co_await read(form));
  DSEC_CO_TRY(has_two, co_await read(form));
  co_return has_one && !has_two ? ok()
                                : fail(Code::invalid_request, "the request must have one message");
}

Task<Result<>> RpcStream::write(std::string bytes) {
  if (!std::exchange(has_begun_, true)) {
    const http::Head head{200, std::string(kStreamType)};
    DSEC_CO_CHECK(co_await call_.exchange.begin(head));
  }
  sent_at_ = Clock::now();
  co_return co_await call_.exchange.write(bytes);
}

Task<Result<>> RpcStream::send(const json::object& message) {
  return write(envelope(json::serialize(message)));
}

Task<Result<>> RpcStream::keep_alive(const json::object& message) {
  if (call_.exchange.client_gone()) {
    co_return fail(Code::request_timeout, "the client has gone");
  }
  if (Clock::now() >= sent_at_ + ping_period_) {
    co_return co_await send(message);
  }
  co_return ok();
}

Task<Result<>> RpcStream::end(Result<> outcome, const json::object* last) {
  std::string bytes = outcome && last != nullptr ? envelope(json::serialize(*last)) : "";
  json::object trailer;
  if (!outcome) {
    call_.reported = outcome.error();
    trailer["error"] = rpc_error(outcome.error());
  }
  bytes += envelope(json::serialize(trailer), true);
  DSEC_CO_CHECK(co_await write(std::move(bytes)));
  co_return co_await call_.exchange.finish();
}

}  // namespace dsec::api::e2b
