#include "api/monitor/trace.h"

#include "cluster/intake.h"
#include "cluster/json_reading.h"
#include "http/proxy_heads.h"

namespace dsec::api::monitor {
namespace {

// A node that refuses an offer is a step of placement, and no failure.
bool is_own_failure(unsigned status, const http::Fields& headers) {
  return status >= 400 && http::find_header(headers, http::kSourceHeader).empty() &&
         http::find_header(headers, cluster::kRefusalHeader).empty();
}

}  // namespace

std::optional<Error> error_in_answer(unsigned status, const http::Fields& headers,
                                     std::string_view body) {
  if (!is_own_failure(status, headers)) {
    return std::nullopt;
  }
  const boost::json::object answer = object_in(body);
  const boost::json::object& error = object_at(answer, "error");
  const auto code = code_named(text_at(error, "code"));
  return code ? std::optional(Error{*code, text_at(error, "message")}) : std::nullopt;
}

Trace* Trace::of(http::Exchange& exchange) {
  if (auto* trace = dynamic_cast<Trace*>(&exchange)) {
    return trace;
  }
  const auto* wrapper = dynamic_cast<http::Forwarding*>(&exchange);
  return wrapper != nullptr ? of(wrapper->inner()) : nullptr;
}

void Trace::note(const http::Head& head, std::string_view body) {
  status = head.status;
  has_failed = is_own_failure(status, head.headers);
  if (has_failed && !error) {
    error = error_in_answer(status, head.headers, body);
  }
}

}  // namespace dsec::api::monitor
