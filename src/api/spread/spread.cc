#include "api/spread/spread.h"

#include "api/monitor/trace.h"
#include "api/spread/gathering.h"
#include "api/v1/routes.h"
#include "http/relay.h"

namespace dsec::api {
namespace {

using cluster::Errand;
using cluster::NodeId;

// Reads from a request what placement must know of it.
using OrderReader = Result<cluster::Order> (*)(const Call&, std::string_view body);

constexpr std::pair<std::string_view, OrderReader> kPlaced[] = {
    {"/v1/sandboxes", v1::order_of_create},
    {"/v1/fncalls", v1::order_of_fncall},
    {"/v1/fncalls/batch", v1::order_of_batch},
    {"/v1/jobs/{job}/rollouts", v1::order_of_submission},
};
constexpr std::string_view kOfOneNode[] = {"/v1/usage",       "/v1/store",    "/v1/gc",
                                           "/v1/images/warm", "/v1/activity", "/metrics"};

std::optional<NodeId> node_in(std::string_view sandbox_id) {
  return sandbox_id.size() == 24 ? parse_number<NodeId>(sandbox_id.substr(16), 16) : std::nullopt;
}

Task<Result<>> relay_to(Call& call, NodeId id) {
  monitor::Trace trace(call.exchange);
  const auto relayed = co_await call.cluster->peers().relay(id, trace);
  call.reported = std::move(trace.error);
  co_return relayed;
}

// No other node has a record of it.
Task<Result<>> answer_for_lost(Call& call, const Route& route, std::string node_name) {
  const Sandbox lost{
      {.id = call.parameters[0], .state = State::lost, .stop_reason = StopReason::node_lost}};
  if (route.path != "/v1/sandboxes/{id}") {
    co_return Failure(lost.gone());
  }
  if (route.method == "DELETE") {
    co_return co_await call.answer_empty();
  }
  json::object answer{
      {"id", lost.record.id}, {"state", "lost"}, {"stop_reason", "node_lost"}, {"node", node_name}};
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> pass_to_owner(Call& call, const Route& route, NodeId owner) {
  cluster::Membership& membership = call.cluster->membership();
  Result<> caught_up;
  if (membership.roster()->is_lost(owner)) {
    caught_up = co_await membership.catch_up();  // It may have joined a moment ago.
  }
  if (membership.roster()->is_lost(owner)) {
    if (const auto name = membership.name_if_lost(owner)) {
      co_return co_await answer_for_lost(call, route, *name);
    }
    DSEC_CO_CHECK(caught_up);
    co_return co_await route.handle(call);
  }
  const auto relayed = co_await relay_to(call, owner);
  if (!relayed && relayed.error().code == Code::node_unavailable &&
      membership.roster()->is_lost(owner)) {
    const Sandbox lost{
        {.id = call.parameters[0], .state = State::lost, .stop_reason = StopReason::node_lost}};
    co_return Failure(lost.gone(relayed.error().executed));
  }
  co_return relayed;
}

Task<Result<>> handle_unless_predecessors(Call& call, const Route& route) {
  const auto found = co_await call.node.sandboxes().find(call.parameters[0]);
  if (!found && found.error().code == Code::not_found) {
    co_return co_await answer_for_lost(call, route, call.node.options().name);
  }
  co_return co_await route.handle(call);
}

Task<Result<>> pass_to_named(Call& call, const Route& route, std::string name) {
  if (name == call.node.options().name) {
    co_return co_await route.handle(call);
  }
  const NodeId id = cluster::node_id_of(name);
  if (call.cluster == nullptr || call.cluster->membership().roster()->find(id) == nullptr) {
    co_return fail(Code::not_found, "node ", quote(name), " not found; see \"dsec node ls\"");
  }
  co_return co_await relay_to(call, id);
}

Task<Result<>> place(Call& call, OrderReader read_order) {
  http::Message message = http::message_of(call.exchange);
  DSEC_CO_TRY(body, co_await call.exchange.read_all(kLargestBody));
  message.body = std::move(body);
  DSEC_CO_TRY(order, call.errand ? call.errand->order : read_order(call, message.body));
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  cluster::Placement& placement = call.cluster->placement();
  const Errand::Role role = call.errand ? call.errand->role : Errand::Role::here;
  auto placing = role == Errand::Role::offer
                     ? call.cluster->intake().consider(std::move(message), *call.errand, abandoned)
                 : role == Errand::Role::home ? placement.place_as_home(message, order, abandoned)
                                              : placement.place(message, order, abandoned);
  DSEC_CO_TRY(reply, co_await std::move(placing));
  call.reported = monitor::error_in_answer(reply.status, reply.headers, reply.body);
  co_return co_await pass_on(call, reply);
}

}  // namespace

Task<Result<>> spread(Call& call, const Route& route) {
  const auto owner = call.cluster != nullptr && route.path.starts_with("/v1/sandboxes/{id}")
                         ? node_in(call.parameters[0])
                         : std::nullopt;
  if (owner && owner == call.cluster->membership().self()) {
    return call.cluster->membership().has_replaced_another()
               ? handle_unless_predecessors(call, route)
               : route.handle(call);
  }
  if (call.errand && call.errand->role == Errand::Role::here) {
    return route.handle(call);
  }
  if (const std::string_view name = call.exchange.header("Dsec-Node");
      !name.empty() && std::ranges::count(kOfOneNode, route.path) > 0) {
    return pass_to_named(call, route, std::string(name));
  }
  if (call.cluster == nullptr) {
    return route.handle(call);
  }
  if (owner) {
    return pass_to_owner(call, route, *owner);
  }
  for (const auto& [path, read_order] : kPlaced) {
    if (route.method == "POST" && route.path == path) {
      return place(call, read_order);
    }
  }
  const Gathering gather = gathering_for(route);
  return gather != nullptr ? gather(call) : route.handle(call);
}

}  // namespace dsec::api
