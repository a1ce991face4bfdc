#include "api/monitor/monitor_routes.h"

#include <boost/json/value.hpp>

#include "api/monitor/activity.h"
#include "api/monitor/scrape.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

json::value millis_json(std::optional<Duration> duration) {
  return duration ? thousandths(*duration / 1us) : json::value();
}

json::object sample_json(const monitor::Sample& sample) {
  return {{"at", sample.levels.at},
          {"sandboxes", sample.levels.sandboxes},
          {"creates", sample.creates.count},
          {"commands", sample.commands.count},
          {"platform_faults", sample.platform_faults},
          {"create_p50_ms", millis_json(sample.creates.p50)},
          {"create_p99_ms", millis_json(sample.creates.p99)},
          {"command_p50_ms", millis_json(sample.commands.p50)},
          {"command_p99_ms", millis_json(sample.commands.p99)},
          {"memory_used_bytes", sample.levels.memory_used_bytes},
          {"memory_total_bytes", sample.levels.memory_total_bytes}};
}

Task<Result<>> show_activity(Call& call) {
  json::object answer;
  answer["node"] = text(call.node.options().name);
  answer["interval_s"] = monitor::kSampleInterval / 1s;
  json::array& samples = answer["samples"].emplace_array();
  std::ranges::transform(monitor::activity().samples(), std::back_inserter(samples), sample_json);
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> show_metrics(Call& call) {
  const std::string metrics = co_await monitor::scrape(call);
  const http::Head head = head_of(200, "text/plain; version=0.0.4; charset=utf-8", false);
  co_return co_await call.exchange.respond(head, metrics);
}

constexpr Route kMonitorRoutes[] = {
    {"GET", "/v1/activity", show_activity, "Show the node's last half hour", 200, "Activity"},
    {"GET", "/metrics", show_metrics, "Give the node's metrics, for Prometheus", 200, "text/plain"},
};

json::object of_type(json::value type) {
  json::object schema;
  schema["type"] = std::move(type);
  return schema;
}

}  // namespace

std::span<const Route> monitor_routes() { return kMonitorRoutes; }

json::object monitor_schemas() {
  json::object sample = of_type("object");
  json::object& fields = sample["properties"].emplace_object();
  for (const auto& [name, value] : sample_json({})) {
    fields[name] = value.is_null() ? of_type(json::array{"number", "null"}) : of_type("integer");
  }
  json::object samples = of_type("array");
  samples["items"] = std::move(sample);
  json::object schemas;
  json::object& activity = schemas["Activity"].emplace_object() = of_type("object");
  activity["properties"] = json::object{
      {"node", of_type("string")}, {"interval_s", of_type("number")}, {"samples", samples}};
  return schemas;
}

}  // namespace dsec::api::v1
