#include "api/inner_call.h"

#include <boost/json/serialize.hpp>

#include "api/dispatch.h"
#include "cluster/json_reading.h"
#include "http/in_memory.h"
#include "http/request_id.h"

namespace dsec::api {

Task<Result<>> dispatch_as(const Call& outer, http::Exchange& exchange) {
  Call inner{.node = outer.node,
             .exchange = exchange,
             .caller = outer.caller,
             .api_key = outer.api_key,
             .settings = outer.settings,
             .cluster = outer.cluster};
  co_return co_await dispatch(inner);
}

Task<Result<json::object>> call_v1(const Call& call, std::string_view method,
                                   const http::Target& target, const json::object& body) {
  // Another node checks the key for itself.
  const http::Message message{
      std::string(method),
      "/v1" + http::format_target(target),
      {{"Authorization", cat("Bearer ", call.api_key)},
       {std::string(http::kRequestIdHeader),
        std::string(call.exchange.header(http::kRequestIdHeader))},
       {std::string(kProjectHeader), std::string(auth::shown_project(call.caller.project))}},
      method == "GET" || method == "DELETE" ? "" : json::serialize(body)};
  const http::Handlers handlers{
      [&call](http::Exchange& exchange) { return dispatch_as(call, exchange); }, render_error};
  const std::function<bool()> gone = [&call] { return call.exchange.client_gone(); };
  const http::Reply reply = co_await http::answer_in_memory(handlers, message, gone);
  if (reply.status >= 300) {
    co_return Failure(cluster::error_in(reply));
  }
  co_return object_in(reply.body);
}

}  // namespace dsec::api
