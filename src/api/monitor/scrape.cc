#include "api/monitor/scrape.h"

#include <prometheus/text_serializer.h>

#include <algorithm>

#include "api/dispatch.h"
#include "api/monitor/readings.h"
#include "api/monitor/request_metrics.h"
#include "api/v1/routes.h"
#include "cluster/cluster.h"
#include "http/in_memory.h"
#include "node/fncall/fncalls.h"
#include "node/load/load_control.h"
#include "node/stop_counts.h"

namespace dsec::api::monitor {
namespace {

constexpr Duration kCachePatience = 2s;
// The signal takes a probe of every node, so in a large cluster only so many give it.
constexpr size_t kSignallers = 3;

void read_sandboxes(Readings& readings, Node& node) {
  constexpr std::string_view kBackends[] = {"container", "microvm", "fullvm"};
  std::array<uint64_t, std::size(kBackends)> running{};
  std::array<uint64_t, std::size(kBackends)> paused{};
  for (const auto& [id, sandbox] : node.sandboxes().live()) {
    const auto kind = static_cast<size_t>(sandbox->record.description.shape.kind);
    ++(sandbox->paused() ? paused : running).at(kind);
  }
  readings.describe("dsec_sandboxes", "Live sandboxes.");
  for (size_t kind = 0; kind < std::size(kBackends); ++kind) {
    const std::string backend(kBackends[kind]);
    readings.add({{"backend", backend}, {"state", "running"}}, running[kind]);
    readings.add({{"backend", backend}, {"state", "paused"}}, paused[kind]);
  }
  readings.single("dsec_sandboxes_limit", node.options().admission.max_sandboxes,
                  "admission.max_sandboxes.");
  readings.describe("dsec_sandbox_stops_total", "Sandboxes that have ended. A loss is a fault.");
  for (size_t index = 1; index < stop_counts.size(); ++index) {
    const auto reason = static_cast<StopReason>(index);
    readings.add({{"reason", std::string(name_of(reason))},
                  {"state", std::string(name_of(state_after(reason)))}},
                 stop_counts[index]);
  }
}

void read_queues(Readings& readings, const Call& call) {
  Node& node = call.node;
  readings.describe("dsec_queue_length", "Work that waits at this node.");
  readings.add("queue", "creates", node.admission().waiting());
  readings.add("queue", "placements",
               call.cluster != nullptr ? call.cluster->placement().queued() : 0);
  readings.add("queue", "commands", node.load().holds.waiting());
  readings.add("queue", "hosted_rollouts", node.hosting().pending());
  readings.single("dsec_fncalls", node.fncalls().requests(), "FnCalls that run or wait.");
  readings.single("dsec_fncalls_running_limit", node.fncalls().policy().max_running,
                  "fncall.max_running.");
}

void read_room(Readings& readings, const Call& call) {
  Node& node = call.node;
  const Load load = node.admission().load();
  const MemoryGauge& memory = load.memory;
  readings.single("dsec_memory_capacity_bytes", memory.capacity_bytes,
                  "Memory for all sandboxes together.");
  readings.single("dsec_memory_free_bytes", memory.free_bytes, "Of that, what could be had now.");
  readings.single("dsec_memory_requested_bytes", load.requested_bytes,
                  "Of that, what sandboxes have reserved.");
  readings.single("dsec_memory_stalled_ratio", memory.stalled_share,
                  "The share of the last seconds in which all their work waited for memory.");
  readings.describe("dsec_memory_pressure", "1 for the level that the node is at.");
  for (uint8_t index = 0; index <= static_cast<uint8_t>(Pressure::critical); ++index) {
    const auto level = static_cast<Pressure>(index);
    readings.add("level", name_of(level), level == pressure_of(memory));
  }
  readings.single("dsec_disk_free_bytes", load.disk_free_bytes,
                  "Free space under the state directory.");
  readings.single("dsec_disk_reserve_bytes", node.options().admission.disk_reserve_bytes,
                  "Creates wait while there is less.");
  readings.single(
      "dsec_node_use_ratio",
      cluster::use_of(cluster::profile_of(node, *call.settings), cluster::load_of(node)),
      "How full the node is, as placement sees it.");
  readings.single("dsec_mounted_layers", node.stacks().mounted_layers(), "Mounted image layers.");
}

struct CacheInquiry {
  Event answered;
  std::optional<cache::Status> status;
};

Task<> inquire(Node& node, std::shared_ptr<CacheInquiry> inquiry) {
  if (auto status = co_await node.images().describe_cache(node.stacks().cache())) {
    inquiry->status = std::move(*status);
  }
  inquiry->answered.set();
}

// A cache that hangs must not take the other metrics with it, or pile up inquiries.
Task<> read_cache(Readings& readings, Node& node) {
  static std::shared_ptr<CacheInquiry> latest;
  if (!latest || latest->answered.is_set()) {
    latest = std::make_shared<CacheInquiry>();
    spawn(inquire(node, latest));
  }
  const std::shared_ptr<CacheInquiry> inquiry = latest;
  co_await inquiry->answered.wait(after(kCachePatience));
  readings.single("dsec_cache_up", inquiry->status.has_value(),
                  "Whether the cache of the shared store answers.");
  if (!inquiry->status) {
    co_return;
  }
  const cache::Status& cache = *inquiry->status;
  readings.single("dsec_cache_size_bytes", cache.size_bytes, "cache.size_mb.");
  readings.single("dsec_cache_used_bytes", cache.used_bytes, "What the cache holds.");
  readings.single("dsec_cache_read_bytes_total", cache.read_bytes, "Read through the cache.");
  readings.single("dsec_cache_fetched_bytes_total", cache.fetched_bytes, "Fetched from the store.");
  readings.single("dsec_cache_fetches_total", cache.fetches, "Requests to the store.");
  readings.single("dsec_cache_failed_reads_total", cache.failed_reads,
                  "Reads that the store failed.");
}

void read_cluster(Readings& readings, const cluster::Membership& membership) {
  using cluster::Member;
  readings.single("dsec_etcd_lease_held", membership.is_leased(),
                  "Whether etcd has renewed this node's lease in time.");
  readings.single("dsec_cluster_in_touch", membership.check_in_touch().has_value(),
                  "Whether this node reaches etcd or most nodes.");
  const std::vector<Member>& members = membership.roster()->members();
  const auto state_of = [](const Member& member) -> std::string_view {
    if (member.is_lost || !member.has_lease) {
      return member.is_lost ? "lost" : "no_lease";
    }
    return cluster::name_of(member.scheduling);
  };
  readings.describe("dsec_cluster_nodes", "The cluster's nodes, as this one last heard from etcd.");
  for (const std::string_view state : {"open", "cordoned", "draining", "no_lease", "lost"}) {
    readings.add("state", state, std::ranges::count(members, state, state_of));
  }
}

bool gives_signal(const cluster::Membership& membership) {
  const auto is_ahead = [&](const cluster::Member& member) {
    return member.has_lease && !member.is_lost && member.id < membership.self();
  };
  return std::cmp_less(std::ranges::count_if(membership.roster()->members(), is_ahead),
                       kSignallers);
}

// From the route that an autoscaler would ask, so that the two cannot differ.
Task<> read_signal(Readings& readings, const Call& call) {
  const Route& route = *std::ranges::find(v1::routes(), "/v1/nodes", &Route::path);
  const auto list = [&](http::Exchange& exchange) -> Task<Result<>> {
    Call inner{.node = call.node,
               .exchange = exchange,
               .settings = call.settings,
               .cluster = call.cluster};
    co_return co_await route.handle(inner);
  };
  const http::Handlers handlers{list, render_error};
  const http::Message message{"GET", std::string(route.path)};
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  const http::Reply reply = co_await http::answer_in_memory(handlers, message, abandoned);
  const json::object answer = object_in(reply.body);
  const json::object& signal = object_at(answer, "cluster");
  if (signal.empty()) {
    co_return;
  }
  readings.single("dsec_cluster_use_ratio", signal.at("use").to_number<double>(),
                  "The mean use of the open nodes that are not for overflow.");
  readings.single("dsec_cluster_queued_creates", cluster::number_in(signal, "queued_creates"),
                  "Creates that wait for room anywhere.");
  readings.single("dsec_cluster_wanted_nodes", cluster::number_in(signal, "wanted_nodes"),
                  "How many nodes an autoscaler should run.");
}

}  // namespace

Task<std::string> scrape(Call& call) {
  Readings readings{request_families()};
  readings.describe("dsec_build_info", "Always 1.");
  readings.add("version", DSEC_VERSION, 1);
  read_sandboxes(readings, call.node);
  read_queues(readings, call);
  read_room(readings, call);
  read_process(readings);
  if (call.node.stacks().cache()) {
    co_await read_cache(readings, call.node);
  }
  if (call.cluster != nullptr) {
    read_cluster(readings, call.cluster->membership());
  }
  if (call.cluster == nullptr || gives_signal(call.cluster->membership())) {
    co_await read_signal(readings, call);
  }
  co_return prometheus::TextSerializer().Serialize(readings.families);
}

}  // namespace dsec::api::monitor
