#include "api/sandbox_fusion/service.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/dispatch.h"
#include "api/monitor/request_metrics.h"
#include "api/monitor/trace.h"
#include "api/sandbox_fusion/translation.h"
#include "api/v1/json_values.h"
#include "async/workers.h"
#include "base/scope_exit.h"
#include "cluster/json_reading.h"
#include "http/in_memory.h"
#include "http/request_id.h"

namespace dsec::api::sandbox_fusion {
namespace {

constexpr std::string_view kRunCode = "/run_code";
constexpr Duration kFirstPause = 100ms;
constexpr Duration kLongestPause = 2s;
constexpr size_t kLargestOnLoop = 256 * kKiB;

struct Translator {
  Settings settings;
  http::Handlers api;
  std::string api_key;
  uint64_t max_held_bytes = 0;
  uint64_t held_bytes = 0;
};

Result<> check_route(const http::Exchange& exchange) {
  if (!is_at(exchange, kRunCode)) {
    return fail(Code::not_found, "this listener serves only POST ", kRunCode);
  }
  if (exchange.method() != "POST") {
    return fail(Code::method_not_allowed, kRunCode, " takes POST");
  }
  // With no key to ask for, any page that a browser nearby has open could run code here.
  if (!exchange.header("Origin").empty()) {
    return fail(Code::forbidden, "browsers may not call ", kRunCode, "; send no Origin header");
  }
  return {};
}

// The body is gone before the call queues.
Task<Result<http::Message>> read_call(const Translator& translator, http::Exchange& exchange) {
  const Settings& settings = translator.settings;
  DSEC_CO_TRY(body, co_await exchange.read_all(kLargestBody));
  DSEC_CO_TRY(call, fncall_for(body));
  call["image"] = settings.image;
  call["layers"] = v1::list_of(settings.layers);
  http::Message message{"POST", "/v1/fncalls", {}, json::serialize(call)};
  message.headers.emplace_back("Authorization", cat("Bearer ", translator.api_key));
  message.headers.emplace_back(http::kRequestIdHeader, exchange.header(http::kRequestIdHeader));
  if (!settings.project.empty()) {
    message.headers.emplace_back(kProjectHeader, settings.project);
  }
  co_return std::move(message);
}

// Empty if the error is not the settings' doing.
std::string_view settings_behind(const Error& error) {
  constexpr Code kOfProject[] = {Code::unauthenticated, Code::forbidden, Code::not_found};
  const bool lacks_program =
      error.code == Code::invalid_request && error.message.starts_with("the language needs ");
  if (lacks_program || error.code == Code::image_not_found) {
    return "sandbox_fusion.image and sandbox_fusion.layers";
  }
  return std::ranges::count(kOfProject, error.code) > 0 ? "sandbox_fusion.project" : "";
}

// The client has had no say in the image, the key or the project. A mistake in those voids every
// reward, so it must reach the operator's alerts as a platform fault.
Error error_for_client(const http::Reply& reply) {
  Error error = cluster::error_in(reply);
  const std::string_view settings = settings_behind(error);
  if (settings.empty()) {
    return error;
  }
  monitor::count_unrouted(Code::internal);
  return {Code::internal, cat("check ", settings, ": ", error.message)};
}

// The client has few tries, and pays for a refusal with a wrong reward. So a call that was refused,
// and has left nothing, is sent again from here.
Task<Result<std::string>> run_patiently(const Translator& translator, http::Message& message,
                                        const Abandoned& abandoned) {
  const Deadline deadline = after(from_seconds(translator.settings.wait_s));
  const size_t closing_brace = message.body.size() - 1;
  for (Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    const Duration left = std::max(deadline - Clock::now(), Duration::zero());
    message.body.resize(closing_brace);
    message.body += cat(",\"wait_s\":", std::chrono::duration<double>(left).count(), '}');
    http::Reply reply = co_await http::answer_in_memory(translator.api, message, abandoned);
    if (reply.status == 200) {
      co_return std::move(reply.body);
    }
    const Error error = error_for_client(reply);
    if (!traits(error.code).retryable || error.executed != Executed::no ||
        after(pause) >= deadline || abandoned()) {
      co_return Failure(error);
    }
    co_await sleep_for(pause);
  }
}

// Solutions that print without end are common, and must not hold up everything else on the node.
Task<std::string> translate_result(std::string result) {
  const auto translate = [&] { return json::serialize(answer_for(object_in(result))); };
  if (result.size() <= kLargestOnLoop) {
    co_return translate();
  }
  static Workers translators("dsec-run-code", 2);
  co_return co_await translators.run(translate);
}

Task<Result<>> run_code(Translator& translator, http::Exchange& exchange) {
  DSEC_CO_CHECK(check_route(exchange));
  monitor::Trace* trace = monitor::Trace::of(exchange);
  if (trace != nullptr) {
    trace->route = kRunCode;
    trace->project = auth::shown_project(translator.settings.project);
  }
  DSEC_CO_TRY(message, co_await read_call(translator, exchange));
  const uint64_t size = message.body.size();
  if (translator.held_bytes + size > translator.max_held_bytes) {
    co_return fail(Code::no_capacity, "the calls that wait here hold ",
                   translator.held_bytes / kMiB, " MiB (fncall.max_queued_mb); send fewer at once");
  }
  translator.held_bytes += size;
  const ScopeExit release([&] { translator.held_bytes -= size; });

  if (trace != nullptr) {
    trace->is_counted = true;  // As the FnCall that it is.
  }
  const Abandoned abandoned = [&] { return exchange.client_gone(); };
  DSEC_CO_TRY(result, co_await run_patiently(translator, message, abandoned));
  const http::Head head = head_of(200, kJson, false);
  const std::string answer = co_await translate_result(std::move(result));
  co_return co_await exchange.respond(head, answer);
}

}  // namespace

http::Handlers make_handlers(Settings settings, http::Handlers api, std::string api_key,
                             uint64_t max_held_bytes) {
  const auto translator = std::make_shared<Translator>(
      Translator{std::move(settings), std::move(api), std::move(api_key), max_held_bytes});
  const auto handle = [translator](http::Exchange& exchange) {
    return run_code(*translator, exchange);
  };
  return {handle, render_failure};
}

}  // namespace dsec::api::sandbox_fusion
