#include "api/api.h"

#include "api/console/console.h"
#include "api/dispatch.h"
#include "api/e2b/e2b.h"
#include "api/gateway.h"
#include "api/v1/entries.h"
#include "api/v1/openapi.h"
#include "cluster/cluster.h"
#include "http/proxy_heads.h"

namespace dsec::api {
namespace {

std::optional<json::object> open_document(const http::Exchange& exchange) {
  if (exchange.method() == "GET" && is_at(exchange, "/healthz")) {
    return json::object{{"status", "ok"}, {"version", DSEC_VERSION}};
  }
  if (exchange.method() == "GET" && is_at(exchange, "/openapi.json")) {
    return v1::openapi_document();
  }
  return std::nullopt;
}

Task<Result<>> answer_peer(Call& call) {
  const std::string& route = call.exchange.segments()[1];
  if (!call.errand && route != "hello") {
    co_return fail(Code::unauthenticated, "the routes under /peer are for the cluster's nodes");
  }
  DSEC_CO_TRY(request, co_await call.exchange.read_all(call.errand ? kLargestBody : 64));
  const http::Head head = head_of(200, kOctets, false);
  if (route == "hello") {
    co_return co_await call.exchange.respond(head, call.cluster->peers().prove(request));
  }
  DSEC_CO_TRY(answer, co_await call.cluster->answer_peer(route, request));
  co_return co_await call.exchange.respond(head, answer);
}

Task<Result<>> handle(Call call) {
  const http::Exchange& exchange = call.exchange;
  if (call.cluster != nullptr && !call.cluster->started().is_set() &&
      exchange.request().target != "/peer/hello") {
    co_await call.cluster->started().wait();  // It may have to be fenced first.
  }
  if (const std::string_view header = exchange.header(cluster::kPeerHeader); !header.empty()) {
    DSEC_CO_TRY(errand, call.cluster != nullptr
                            ? call.cluster->peers().authenticate(header)
                            : fail(Code::unauthenticated, "this server is in no cluster"));
    call.errand = std::move(errand);
  }
  // First, since any path may be meant for a sandbox's port.
  if (e2b::is_wanted(exchange)) {
    co_return co_await e2b::serve(call);
  }
  if (auto document = open_document(exchange)) {
    co_return co_await call.answer(200, std::move(*document));
  }
  if (console::is_wanted(exchange)) {
    co_return co_await console::serve(call.exchange);
  }
  if (call.cluster != nullptr && exchange.method() == "POST" && is_at(exchange, "/peer/{route}")) {
    co_return co_await answer_peer(call);
  }
  const std::string_view own_header = exchange.header(http::kKeyHeader);
  DSEC_CO_TRY(key,
              own_header.empty() ? bearer_key(exchange.header("Authorization")) : trim(own_header));
  DSEC_CO_TRY(caller, co_await call.node.directory().authenticate(
                          key, trim(exchange.header(kProjectHeader))));
  call.api_key = key;
  call.caller = std::move(caller);
  co_return co_await dispatch(call);
}

}  // namespace

http::Handlers make_handlers(Node& node, const cluster::Settings& settings,
                             cluster::Cluster* cluster) {
  node.steps().describe_with(v1::describe_request);
  node.hosting().serve_with([&node](Fd listener, RolloutPtr rollout) {
    return open_gateway(node, std::move(listener), std::move(rollout));
  });
  const auto handler = [&node, &settings, cluster](http::Exchange& exchange) {
    return handle({.node = node, .exchange = exchange, .settings = &settings, .cluster = cluster});
  };
  return {handler, render_error};
}

}  // namespace dsec::api
