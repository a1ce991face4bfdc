#include "api/api.h"

#include "api/dispatch.h"
#include "api/gateway.h"
#include "api/v1/entries.h"
#include "api/v1/openapi.h"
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

Task<Result<>> handle(Node& node, const std::string& api_key, http::Exchange& exchange) {
  Call call{node, exchange};
  if (auto document = open_document(exchange)) {
    co_return co_await call.answer(200, std::move(*document));
  }
  const std::string_view key = exchange.header(http::kKeyHeader);
  DSEC_CO_CHECK(key.empty() ? authenticate(exchange.header("Authorization"), api_key)
                            : authenticate(cat("Bearer ", key), api_key));
  co_return co_await dispatch(call);
}

}  // namespace

http::Handlers make_handlers(Node& node, const std::string& api_key) {
  node.steps().describe_with(v1::describe_request);
  node.hosting().serve_with([&node](Fd listener, RolloutPtr rollout) {
    return open_gateway(node, std::move(listener), std::move(rollout));
  });
  return {[&node, api_key](http::Exchange& exchange) { return handle(node, api_key, exchange); },
          render_error};
}

}  // namespace dsec::api
