#include "api/e2b/views.h"

#include <cmath>
#include <ctime>

#include "api/e2b/errors.h"
#include "api/e2b/network_settings.h"
#include "api/e2b/reach.h"
#include "api/e2b/tokens.h"
#include "api/inner_call.h"
#include "api/v1/json_values.h"

namespace dsec::api::e2b {
namespace {

// E2B has no word for a sandbox without an end.
constexpr std::string_view kFarFuture = "9999-01-01T00:00:00.000Z";

int64_t rounded_up(const json::object& object, std::string_view name) {
  return static_cast<int64_t>(std::ceil(object.at(name).to_number<double>()));
}

bool is_labelled(const json::object& sandbox, std::string_view word) {
  return is_among(word, text_at(object_at(sandbox, "labels"), kOwnLabel));
}

json::object basic_view(const json::object& sandbox) {
  return {{"sandboxID", sandbox.at("id")},
          {"templateID", sandbox.at("image")},
          {"alias", sandbox.at("image")},
          {"clientID", sandbox.at("node")},
          {"envdVersion", kEnvdVersion},
          {"cpuCount", rounded_up(sandbox, "cpu_cores_limit")},
          {"memoryMB", sandbox.at("memory_limit_mb")}};
}

}  // namespace

Task<Result<json::object>> live_sandbox(const Call& call) {
  const http::Target target{{"sandboxes", call.parameters[0]}};
  const json::object none;
  DSEC_CO_TRY(sandbox, co_await call_v1(call, "GET", target, none));
  const std::string state = text_at(sandbox, "state");
  const std::string reason = text_at(sandbox, "stop_reason");
  if (state == "lost" || reason == "shutdown") {
    co_return fail(Code::sandbox_lost, "sandbox ", call.parameters[0], " is lost (", reason, ')');
  }
  if (state == "stopped") {
    co_return sandbox_not_found(call.parameters[0], cat(": it has stopped (", reason, ')'));
  }
  co_return std::move(sandbox);
}

std::optional<int64_t> unix_millis_of(const std::string& time) {
  tm parts{};
  const char* rest = strptime(time.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) {
    return std::nullopt;
  }
  double fraction = 0;
  if (*rest == '.') {
    rest = std::from_chars(rest, time.data() + time.size(), fraction, std::chars_format::fixed).ptr;
  }
  tm zone{};
  rest = strptime(rest, "%z", &zone);
  if (rest == nullptr || *rest != '\0') {
    return std::nullopt;
  }
  return ((timegm(&parts) - zone.tm_gmtoff) * 1000) + std::llround(fraction * 1000);
}

json::object access_view(const Call& call, const json::object& sandbox) {
  json::object view = basic_view(sandbox);
  view["domain"] = domain_for(call.exchange);
  if (call.caller.key.role >= auth::Role::runner) {
    const std::string id = text_at(sandbox, "id");
    view["envdAccessToken"] = issue_token(call, Right::access, id);
    if (!is_labelled(sandbox, kPublicPorts)) {
      view["trafficAccessToken"] = issue_token(call, Right::traffic, id);
    }
  }
  return view;
}

json::object listed_view(const json::object& sandbox) {
  json::object metadata = object_at(sandbox, "labels");
  metadata.erase(kOwnLabel);
  const std::string end = text_at(sandbox, "lifetime_ends_at");
  const int64_t retention_s = rounded_up(sandbox, "ttl_paused_stop");
  const auto paused_at = unix_millis_of(text_at(sandbox, "paused_at"));
  json::object view = basic_view(sandbox);
  view["startedAt"] = sandbox.at("created_at");
  view["endAt"] = end.empty() ? kFarFuture : end;
  view["diskSizeMB"] = sandbox.at("disk_limit_mb");
  view["state"] = paused_at ? "paused" : "running";
  view["metadata"] = std::move(metadata);
  view["pausedRetentionSeconds"] = retention_s > 0 ? json::value(retention_s) : json::value();
  view["expiresAt"] = paused_at && retention_s > 0
                          ? v1::timestamp(*paused_at + (retention_s * 1000))
                          : json::value();
  return view;
}

json::object detailed_view(const Call& call, const json::object& sandbox) {
  json::object view = listed_view(sandbox);
  const json::object access = access_view(call, sandbox);
  view.insert(access.begin(), access.end());
  const json::object& rules = object_at(sandbox, "network_rules");
  json::object network = network_view(rules);
  network["allowPublicTraffic"] = is_labelled(sandbox, kPublicPorts);
  view["network"] = std::move(network);
  view["allowInternetAccess"] = !rules.empty();
  view["lifecycle"] =
      json::object{{"autoResume", is_labelled(sandbox, kAutoResume)},
                   {"onTimeout", text_at(sandbox, "lifetime_end") == "pause" ? "pause" : "kill"}};
  return view;
}

}  // namespace dsec::api::e2b
