// The nodes of a cluster, and an autoscaler's signal.
#include <cmath>

#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "async/lanes.h"
#include "cluster/cluster.h"

namespace dsec::api::v1 {
namespace {

using cluster::Scheduling;

struct NodeSighting {
  cluster::Member member;
  std::optional<cluster::NodeLoad> load;
};

json::value share_json(double share) {
  return thousandths(static_cast<uint64_t>(std::llround(share * 1000)));
}

std::string_view condition_of(const NodeSighting& node) {
  if (node.member.is_lost || !node.load) {
    return node.member.is_lost ? "lost" : "unreachable";
  }
  return node.member.has_lease && node.load->is_leased ? "ready" : "no_lease";
}

json::object member_json(const NodeSighting& node) {
  const cluster::Profile& profile = node.member.profile;
  std::vector<std::string> backends{"container", "microvm", "fullvm"};
  backends.resize(profile.has_vms ? backends.size() : 1);
  const cluster::NodeLoad load = node.load.value_or(cluster::NodeLoad());
  const auto if_known = [&](json::value value) {
    return node.load ? std::move(value) : json::value();
  };
  return {{"name", text(node.member.name)},
          {"url", text(profile.url)},
          {"state", condition_of(node)},
          {"scheduling", cluster::name_of(node.member.scheduling)},
          {"overflow", profile.overflow},
          {"labels", pairs_of(profile.labels)},
          {"backends", list_of(backends)},
          {"gpus", profile.gpus},
          {"version", text(profile.version)},
          {"sandboxes", if_known(load.sandboxes)},
          {"max_sandboxes", if_known(profile.max_sandboxes)},
          {"durable", if_known(load.durable)},
          {"queued_creates", if_known(load.queued)},
          {"use", if_known(share_json(cluster::use_of(profile, load)))}};
}

json::object signal_json(const std::vector<NodeSighting>& nodes) {
  double all_use = 0;
  double regular_use = 0;
  double regular = 0;
  double sandboxes = 0;
  uint64_t queued = 0;
  for (const auto& [member, load] : nodes) {
    if (!load) {
      continue;
    }
    const double use = cluster::use_of(member.profile, *load);
    const double weight = member.takes_work() && !member.profile.overflow ? 1 : 0;
    all_use += use;
    regular_use += weight * use;
    regular += weight;
    sandboxes += static_cast<double>(load->sandboxes);
    queued += load->queued;
  }
  // A queued create is taken to need what a live sandbox does.
  const double needed =
      sandboxes > 0 ? all_use * (1 + static_cast<double>(queued) / sandboxes) : all_use;
  return {{"use", share_json(regular > 0 ? regular_use / regular : 1)},
          {"queued_creates", queued},
          {"wanted_nodes",
           std::max<int64_t>(std::llround(std::ceil(needed / cluster::kOverflowAbove - 1e-9)), 1)}};
}

Task<std::vector<NodeSighting>> sight(Call& call, std::string only) {
  std::vector<NodeSighting> nodes;
  if (call.cluster == nullptr) {
    const cluster::Member self{call.node.options().name, 0,
                               cluster::profile_of(call.node, *call.settings), true};
    nodes.push_back({self, cluster::load_of(call.node)});
    co_return nodes;
  }
  for (const cluster::Member& member : call.cluster->membership().roster()->members()) {
    if (only.empty() || member.name == only) {
      nodes.push_back({member});
    }
  }
  std::ranges::sort(nodes, {}, [](const NodeSighting& node) { return node.member.name; });
  const std::function<Task<>(size_t)> probe = [&](size_t index) -> Task<> {
    if (!nodes[index].member.is_lost) {
      nodes[index].load = co_await call.cluster->peers().probe(nodes[index].member.id);
    }
  };
  co_await in_lanes(nodes.size(), 256, probe);
  co_return nodes;
}

Task<Result<>> list_nodes(Call& call) {
  const std::vector<NodeSighting> nodes = co_await sight(call, std::string());
  json::object answer;
  std::ranges::transform(nodes, std::back_inserter(answer["nodes"].emplace_array()), member_json);
  answer["cluster"] = signal_json(nodes);
  co_return co_await call.answer(200, std::move(answer));
}

Result<> require_cluster(const Call& call) {
  return call.cluster != nullptr
             ? ok()
             : fail(Code::invalid_request,
                    "this server is in no cluster; \"dsec serve --etcd\" makes one");
}

template <Scheduling kScheduling>
Task<Result<>> schedule(Call& call) {
  DSEC_CO_CHECK(require_cluster(call));
  DSEC_CO_TRY(revision,
              co_await call.cluster->membership().set_scheduling(call.parameters[0], kScheduling));
  co_await call.cluster->announce(revision);
  const std::vector<NodeSighting> nodes = co_await sight(call, call.parameters[0]);
  if (nodes.empty()) {
    co_return fail(Code::not_found, "the node has just been removed");
  }
  co_return co_await call.answer(200, member_json(nodes.front()));
}

Task<Result<>> forget_node(Call& call) {
  DSEC_CO_CHECK(require_cluster(call));
  DSEC_CO_TRY(revision, co_await call.cluster->membership().forget(call.parameters[0]));
  co_await call.cluster->announce(revision);
  co_return co_await call.answer_empty();
}

constexpr Route kNodeRoutes[] = {
    {"GET", "/v1/nodes", list_nodes, "List nodes", 200, "Nodes"},
    {"POST", "/v1/nodes/{node}/cordon", schedule<Scheduling::cordoned>, "Give a node no new work",
     200, "Node"},
    {"POST", "/v1/nodes/{node}/drain", schedule<Scheduling::draining>,
     "Cordon a node, and move its durable rollouts", 200, "Node"},
    {"POST", "/v1/nodes/{node}/uncordon", schedule<Scheduling::open>, "Give a node work again", 200,
     "Node"},
    {"DELETE", "/v1/nodes/{node}", forget_node, "Forget a lost node"},
};

}  // namespace

std::span<const Route> node_routes() { return kNodeRoutes; }

}  // namespace dsec::api::v1
