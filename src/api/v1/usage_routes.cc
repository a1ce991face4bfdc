#include "api/v1/usage_routes.h"

#include <algorithm>
#include <boost/json/value.hpp>

#include "api/monitor/monitor_routes.h"
#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "node/load/load_control.h"

namespace dsec::api::v1 {
namespace {

struct UsageQuery {
  int64_t limit = 20;
  std::string sort = "cpu";
  std::string job;

  Form form() {
    return {
        {"limit", &limit, "The most sandboxes, and the most jobs.", {0, 20'000}},
        {.name = "sort", .target = &sort, .help = "What the heaviest use.", .one_of = "cpu memory"},
        {"job", &job, "List only this job, and its sandboxes.", kName}};
  }
};

// Of several sandboxes.
struct Total {
  uint64_t sandboxes = 0;
  SandboxUse use;

  void add(const SandboxUse& one) {
    ++sandboxes;
    use.commands += one.commands;
    use.cores += one.cores;
    use.footprint.cpu += one.footprint.cpu;
    for (const auto bytes : {&Footprint::private_bytes, &Footprint::shared_bytes,
                             &Footprint::cache_bytes, &Footprint::swapped_bytes}) {
      use.footprint.*bytes += one.footprint.*bytes;
    }
  }
};

json::object footprint_json(const Footprint& footprint) {
  return {{"cpu_ms", footprint.cpu / 1ms},
          {"private_bytes", footprint.private_bytes},
          {"shared_bytes", footprint.shared_bytes},
          {"cache_bytes", footprint.cache_bytes},
          {"swapped_bytes", footprint.swapped_bytes}};
}

json::object use_json(const SandboxUse& use) {
  json::object answer = footprint_json(use.footprint);
  answer["cpu_cores"] = thousandths(std::llround(use.cores * 1000));
  answer["commands"] = use.commands;
  const auth::Scoped job = auth::split_job(use.job);
  answer["job"] = job.name.empty() ? json::value() : text(job.name);
  answer["project"] = auth::shown_project(job.project);
  return answer;
}

json::object total_json(const Total& total) {
  json::object answer = use_json(total.use);
  answer["sandboxes"] = total.sandboxes;
  return answer;
}

json::object node_json(Node& node, const Total& total) {
  LoadControl& load = node.load();
  const MemoryGauge memory = load.backend.memory();
  json::object answer = total_json(total);
  answer.erase("job");
  answer.erase("project");
  answer.insert({{"name", text(node.options().name)},
                 {"cores", std::thread::hardware_concurrency()},
                 {"capacity_bytes", memory.capacity_bytes},
                 {"free_bytes", memory.free_bytes},
                 {"requested_bytes", node.admission().requested_bytes()},
                 {"pressure", name_of(pressure_of(memory))},
                 {"queued_creates", node.admission().waiting()},
                 {"held_commands", load.holds.waiting()},
                 {"evictions", load.governor.evictions()}});
  return answer;
}

template <class Item, class Use>
void keep_heaviest(std::vector<Item>& items, const UsageQuery& query, Use use_of) {
  const auto weight = [&, by_cpu = query.sort == "cpu"](const Item& item) {
    const SandboxUse& use = use_of(item);
    return std::pair(by_cpu ? use.cores : 0,
                     use.footprint.private_bytes + use.footprint.cache_bytes);
  };
  const auto kept = items.begin() + std::min(query.limit, std::ssize(items));
  std::ranges::partial_sort(items, kept, std::greater(), weight);
  items.erase(kept, items.end());
}

Task<Result<>> node_usage(Call& call) {
  UsageQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  const Census::Count count = co_await call.node.load().census.take();
  Total all;
  std::map<std::string_view, Total> by_job;
  std::vector<const SandboxUse*> listed;
  for (const SandboxUse& use : *count) {
    if (!call.may_see(use.job)) {
      continue;
    }
    all.add(use);
    if (query.job.empty() || use.job == call.job(query.job)) {
      by_job.try_emplace(use.job, Total{.use = {.job = use.job}}).first->second.add(use);
      listed.push_back(&use);
    }
  }
  std::vector<Total> totals;
  totals.reserve(by_job.size());
  for (auto& [job, total] : by_job) {
    totals.push_back(std::move(total));
  }
  keep_heaviest(totals, query, [](const Total& total) -> const SandboxUse& { return total.use; });
  keep_heaviest(listed, query, [](const SandboxUse* use) -> const SandboxUse& { return *use; });

  json::array jobs;
  std::ranges::transform(totals, std::back_inserter(jobs), total_json);
  json::array sandboxes;
  for (const SandboxUse* use : listed) {
    json::object one = use_json(*use);
    one["id"] = text(use->id);
    one["key"] = use->key.empty() ? json::value() : text(use->key);
    one["state"] = name_of(use->state);
    one["qos"] = use->qos == Qos::batch ? "batch" : "latency";
    sandboxes.push_back(std::move(one));
  }
  json::object answer;
  answer["node"] = node_json(call.node, all);
  answer["jobs"] = std::move(jobs);
  answer["sandboxes"] = std::move(sandboxes);
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> sandbox_usage(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  const Footprint footprint = co_await call.node.load().census.footprint_of(sandbox);
  json::object answer = footprint_json(footprint);
  answer["disk_bytes"] = sandbox->disk.bytes;
  co_return co_await call.answer(200, std::move(answer));
}

constexpr Route kUsageRoutes[] = {
    {"GET", "/v1/usage", node_usage, "Show the node's load, and its heaviest jobs and sandboxes",
     200, "NodeUsage", nullptr, form_of<UsageQuery>},
    {"GET", "/v1/sandboxes/{id}/usage", sandbox_usage, "Show what a sandbox uses", 200, "Usage"},
};

json::object object_with(json::object properties) {
  return {{"type", "object"}, {"properties", std::move(properties)}};
}

}  // namespace

std::span<const Route> usage_routes() { return kUsageRoutes; }

json::object usage_schemas() {
  json::object counts;
  for (const auto& [name, value] : footprint_json({})) {
    counts[name] = json::object{{"type", "integer"}};
  }
  counts["disk_bytes"] = json::object{{"type", "integer"}};
  const json::object usage{{"$ref", "#/components/schemas/Usage"}};
  const json::object list{{"type", "array"}, {"items", usage}};
  json::object schemas = monitor_schemas();
  schemas["Usage"] = object_with(std::move(counts));
  schemas["NodeUsage"] = object_with({{"node", usage}, {"jobs", list}, {"sandboxes", list}});
  return schemas;
}

}  // namespace dsec::api::v1
