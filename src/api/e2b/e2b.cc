#include "api/e2b/e2b.h"

#include <algorithm>

#include "api/dispatch.h"
#include "api/e2b/envd/envelopes.h"
#include "api/e2b/errors.h"
#include "api/e2b/reach.h"
#include "api/e2b/routes.h"
#include "api/e2b/templates/templates.h"
#include "api/e2b/tokens.h"
#include "api/monitor/observation.h"
#include "api/spread/spread.h"
#include "http/parser.h"
#include "http/with_headers.h"

namespace dsec::api::e2b {
namespace {

// The first segments of E2B's paths, those that dsec does not serve included.
constexpr std::string_view kControlRoots[] = {
    "sandboxes", "v2",      "v3",    "templates", "snapshots",    "default-templates",
    "volumes",   "secrets", "teams", "unstable",  "volumecontent"};
constexpr std::string_view kEnvdRoots[] = {"files", "health", "process.Process",
                                           "filesystem.Filesystem"};

bool starts_at(const http::Exchange& exchange, std::span<const std::string_view> roots) {
  return !exchange.segments().empty() && std::ranges::count(roots, exchange.segments()[0]) > 0;
}

// A control route counts as the /v1 calls that it makes, and one of envd at its sandbox's node.
Task<Result<>> run_observed(Call& call, const Route& route) {
  const bool is_envd = !starts_at(call.exchange, kControlRoots);
  const bool is_of_sandbox = is_envd || route.path.find("/sandboxes/{") != std::string_view::npos;
  const monitor::Observation observation(call, route, is_of_sandbox ? call.parameters[0] : "");
  const auto handled = co_await route.handle(call);
  observation.end(handled, is_envd);
  co_return handled;
}

Task<Result<>> run_route(Call& call, std::initializer_list<std::span<const Route>> groups) {
  for (const auto group : groups) {
    for (const Route& route : group) {
      auto parameters = route.method == call.exchange.method()
                            ? parameters_at(call.exchange, route.path)
                            : std::nullopt;
      if (parameters) {
        std::ranges::move(*parameters, std::back_inserter(call.parameters));
        return run_observed(call, route);
      }
    }
  }
  return [](const Call& unserved) -> Task<Result<>> {
    const std::string_view target = unserved.exchange.request().target;
    co_return not_offered(
        quote(cat(unserved.exchange.method(), ' ', target.substr(0, target.find('?')))));
  }(call);
}

Task<Result<>> serve_control(Call& call) {
  if (is_template_upload(call.exchange)) {
    co_return co_await receive_template_upload(call);
  }
  DSEC_CO_CHECK(co_await check_api_key(call));
  auto running = run_route(call, {listing_routes(), sandbox_routes(), template_routes()});
  co_return co_await std::move(running);
}

Task<Result<>> serve_envd(Call& call) {
  DSEC_CO_CHECK(co_await check_access_token(call, call.parameters[0]));
  auto running =
      run_route(call, {process_routes(), content_routes(), entry_routes(), watch_routes()});
  co_return co_await std::move(running);
}

// These name no real path. They send the request to its sandbox's node.
constexpr Route kToEnvd{kAnyMethod, "/v1/sandboxes/{id}/envd", serve_envd};
constexpr Route kToPort{kAnyMethod, "/v1/sandboxes/{id}/port", pass_to_port};

Task<Result<>> serve_at(Call& call, const Destination& destination) {
  call.parameters = {destination.sandbox_id};
  return spread(call, destination.port == kEnvdPort ? kToEnvd : kToPort);
}

Task<Result<>> serve_signed(Call& call) {
  DSEC_CO_TRY(headers, co_await headers_for_signature(call.exchange));
  const Destination destination{headers[0].second};
  std::ranges::copy(call.exchange.request().headers, std::back_inserter(headers));
  http::WithHeaders exchange(call.exchange, std::move(headers));
  Call signed_call{
      .node = call.node, .exchange = exchange, .settings = call.settings, .cluster = call.cluster};
  co_return co_await serve_at(signed_call, destination);
}

Task<Result<>> serve_inside(Call& call, const std::optional<Destination>& destination) {
  const http::Exchange& exchange = call.exchange;
  if (destination.value_or(Destination()).port == kEnvdPort && is_at(exchange, "/files") &&
      exchange.header(kAccessHeader).empty() &&
      !http::find_header(exchange.query(), "signature").empty()) {
    co_return co_await serve_signed(call);
  }
  if (!destination) {
    co_return fail(Code::invalid_request, "the header ", kSandboxHeader,
                   " is missing; upgrade the E2B SDK");
  }
  co_return co_await serve_at(call, *destination);
}

Face face_inside(const http::Exchange& exchange) {
  if (starts_at(exchange, std::span(kEnvdRoots).last(2))) {
    return exchange.header("Content-Type").starts_with(kStreamType) ? Face::stream : Face::rpc;
  }
  return is_at(exchange, "/health") ? Face::health : Face::files;
}

}  // namespace

bool is_wanted(const http::Exchange& exchange) {
  return destination_of(exchange) || starts_at(exchange, kControlRoots) ||
         starts_at(exchange, kEnvdRoots);
}

Task<Result<>> serve(Call& call) {
  const auto destination = destination_of(call.exchange);
  const bool is_control = !destination && starts_at(call.exchange, kControlRoots);
  auto serving = is_control ? serve_control(call) : serve_inside(call, destination);
  const auto served = co_await std::move(serving);
  if (served) {
    co_return ok();
  }
  call.reported = served.error();
  if (monitor::Trace* trace = monitor::Trace::of(call.exchange)) {
    trace->error = served.error();
  }
  const auto rendered =
      render_for(is_control ? Face::control : face_inside(call.exchange), served.error());
  // That fails if an answer has begun, which is then cut off.
  const auto told = co_await call.exchange.respond(rendered.first, rendered.second);
  co_return told ? ok() : served;
}

}  // namespace dsec::api::e2b
