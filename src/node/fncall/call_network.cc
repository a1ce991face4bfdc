// The part of FnCalls that gives a call its network.
#include "base/crypto.h"
#include "node/fncall/fncalls.h"
#include "node/network/uplinks.h"

namespace dsec {

Task<Result<>> FnCalls::plan_network(Order& order) {
  constexpr std::string_view kOwnFolder = ".dsec";
  FnCallRequest& request = order.request;
  if (request.network.is_blank()) {
    co_return ok();
  }
  DSEC_CO_TRY(plan, co_await uplinks_.plan(request.network));
  if (plan.grant.allowed.empty()) {
    co_return ok();
  }
  DSEC_CO_CHECK(co_await uplinks_.open_gateway());
  auto furnish =
      uplinks_.furnishing(plan, cat(protocol::kCallFolder, '/', kOwnFolder), request.env);
  request.env.insert(request.env.end(), furnish.env.begin(), furnish.env.end());
  for (protocol::FurnishedFile& file : furnish.files) {
    request.files.push_back({cat(kOwnFolder, '/', file.name), std::move(file.content)});
  }
  order.grant = std::move(plan.grant);
  co_return ok();
}

// The worker must be retired afterwards, since its device stays.
Task<Result<protocol::Called>> FnCalls::call_connected(Order& order, CallWorker& worker) {
  // The runs of a batch share the order, and the next may begin while this one waits.
  protocol::Call call = order.call;
  const std::string id = "call-" + random_hex(8);
  const network::Grant grant = order.grant.value_or(network::Grant());
  const auto connected = co_await uplinks_.connect(id, worker.instance, grant);
  const Deadline began = Clock::now();
  Result<protocol::Called> called = connected.map([] { return protocol::Called(); });
  if (connected) {
    called = co_await call_timed(order, call, worker);
  }
  const network::Report report = co_await uplinks_.collect(id, true);
  if (called) {
    DSEC_CO_CHECK(check_report(report, began, called->finished.exit_code != 0));
  }
  co_return called;
}

}  // namespace dsec
