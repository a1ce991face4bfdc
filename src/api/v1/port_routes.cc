// A sandbox's TCP ports, reached from outside.
#include "api/v1/routes.h"
#include "http/proxy.h"
#include "node/ports.h"

namespace dsec::api::v1 {
namespace {

Result<uint16_t> port_of(const Call& call) {
  const uint16_t port = parse_number<uint16_t>(call.parameters[1]).value_or(0);
  if (port == 0) {
    return fail(Code::invalid_request, "the port must be a number from 1 to 65535, not ",
                quote(call.parameters[1]));
  }
  return port;
}

Task<Result<>> pass_http(Call& call) {
  constexpr size_t kOwnSegments = 6;
  DSEC_CO_TRY(port, port_of(call));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const http::ProxyRoute route{cat("/v1/sandboxes/", sandbox->record.id, "/ports/", port, "/http"),
                               http::target_after(call.exchange.request().target, kOwnSegments),
                               port, std::string(call.api_key)};
  DSEC_CO_TRY(service, co_await call.node.ports().connect(sandbox, port));
  co_return co_await http::proxy_request(call.exchange, route, *service);
}

Task<Result<>> pass_tcp(Call& call) {
  DSEC_CO_TRY(port, port_of(call));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  if (!http::equal_ignoring_case(call.exchange.header("Upgrade"), "tcp")) {
    co_return fail(Code::invalid_request,
                   R"(send the header "Upgrade: tcp", or run "dsec forward )", sandbox->record.id,
                   ' ', port, '"');
  }
  DSEC_CO_TRY(service, co_await call.node.ports().connect(sandbox, port));
  co_return co_await http::proxy_bytes(call.exchange, "tcp", *service);
}

constexpr Route kPortRoutes[] = {
    {kAnyMethod, "/v1/sandboxes/{id}/ports/{port}/http/{path}", pass_http,
     "Pass a request or a WebSocket to a port; the path may have slashes", 200, "*/*"},
    {"GET", "/v1/sandboxes/{id}/ports/{port}/tcp", pass_tcp,
     "Switch to a raw connection with a port, given \"Upgrade: tcp\"", 101},
};

}  // namespace

std::span<const Route> port_routes() { return kPortRoutes; }

}  // namespace dsec::api::v1
