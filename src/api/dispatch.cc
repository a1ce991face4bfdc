#include "api/dispatch.h"

#include <boost/json/serialize.hpp>

#include "api/access.h"
#include "api/monitor/observation.h"
#include "api/monitor/request_metrics.h"
#include "api/spread/spread.h"
#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "base/log.h"

namespace dsec::api {
namespace {

// The path's parameters, if it fits the pattern.
std::optional<std::vector<std::string>> match(std::string_view pattern,
                                              std::span<const std::string> segments) {
  std::vector<std::string> parameters;
  for (const std::string& segment : segments) {
    if (pattern.empty()) {
      return std::nullopt;
    }
    const std::string_view part = pattern.substr(1, pattern.find('/', 1) - 1);
    pattern.remove_prefix(part.size() + 1);
    if (part.starts_with('{') && !segment.empty()) {
      parameters.push_back(segment);
    } else if (part != segment) {
      return std::nullopt;
    }
  }
  return pattern.empty() ? std::optional(std::move(parameters)) : std::nullopt;
}

std::optional<std::vector<std::string>> match(const Route& route,
                                              std::span<const std::string> segments) {
  if (route.method != kAnyMethod) {
    return match(route.path, segments);
  }
  const std::string_view start = route.path.substr(0, route.path.rfind('/'));
  return match(start,
               segments.first(std::min<size_t>(std::ranges::count(start, '/'), segments.size())));
}

Task<Result<>> carry_out(Call& call, const Route& route) {
  const bool is_of_sandbox = route.path.starts_with("/v1/sandboxes/");
  const monitor::Observation observation(call, route, is_of_sandbox ? call.parameters[0] : "");
  Result<> handled = check_access(call.caller, route);
  if (handled && route.query == nullptr && route.method != kAnyMethod) {
    handled = call.read_query({});
  }
  if (handled) {
    handled = co_await spread(call, route);
  }
  // Only where the client sent it, so that a sum over the nodes has each request once.
  observation.end(handled, !call.errand);
  co_return handled;
}

}  // namespace

bool is_at(const http::Exchange& exchange, std::string_view pattern) {
  return match(pattern, exchange.segments()).has_value();
}

std::optional<std::vector<std::string>> parameters_at(const http::Exchange& exchange,
                                                      std::string_view pattern) {
  return match(pattern, exchange.segments());
}

Result<std::string_view> bearer_key(std::string_view header) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!http::equal_ignoring_case(header.substr(0, kScheme.size()), kScheme)) {
    return fail(Code::unauthenticated,
                "send \"Authorization: Bearer KEY\"; \"dsec env\" prints the key");
  }
  return trim(header.substr(kScheme.size()));
}

Task<Result<>> dispatch(Call& call) {
  const http::Exchange& exchange = call.exchange;
  std::string methods;
  for (const Route& route : v1::routes()) {
    auto parameters = match(route, exchange.segments());
    if (parameters && (route.method == kAnyMethod || route.method == exchange.method())) {
      call.parameters = std::move(*parameters);
      co_return co_await carry_out(call, route);
    }
    if (parameters) {
      methods += cat(methods.empty() ? "" : ", ", route.method);
    }
  }
  std::string path;
  for (const std::string& segment : exchange.segments()) {
    path += "/" + segment;
  }
  if (methods.empty()) {
    co_return fail(Code::not_found, "no route ", quote(path), "; see /openapi.json");
  }
  const Error refusal{Code::method_not_allowed,
                      cat(quote(path), " takes ", methods, ", not ", quote(exchange.method()))};
  monitor::count_unrouted(refusal.code);
  auto rendered = render_error(refusal);
  rendered.first.headers.emplace_back("Allow", methods);
  co_return co_await call.exchange.respond(rendered.first, rendered.second);
}

std::pair<http::Head, std::string> render_error(const Error& error) {
  http::Head head = head_of(traits(error.code).http_status, kJson, false);
  if (head.status == 503 || head.status == 429) {
    head.headers.emplace_back("Retry-After", "1");
  } else if (head.status == 401) {
    head.headers.emplace_back("WWW-Authenticate", "Bearer");
  } else if (head.status == 500) {
    log_warning("a request failed: ", error.message);
  }
  return {head, json::serialize(v1::to_json(error))};
}

}  // namespace dsec::api
