// A sandbox's life: create, connect, timeout, pause, fork, network and kill.
#include <algorithm>

#include "api/e2b/errors.h"
#include "api/e2b/network_settings.h"
#include "api/e2b/reach.h"
#include "api/e2b/templates/templates.h"
#include "api/e2b/views.h"
#include "api/inner_call.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"

namespace dsec::api::e2b {
namespace {

constexpr double kUsualTimeout = 300;
// They are labels, as is one of ours.
constexpr size_t kMostMetadata = 63;
// The SDKs give up on a request after 60 s.
constexpr double kCreatePatience = 55;

Field timeout_field(double& seconds, bool required = false) {
  return {"timeout", &seconds, "", kTtlRange, required};
}

// To /v1, zero is for ever.
double as_lifetime(double timeout) { return std::max(timeout, 0.001); }

Task<Result<json::object>> act_on(const Call& call, std::string id, std::string_view method,
                                  std::string action, json::object body) {
  const http::Target target{{"sandboxes", std::move(id), std::move(action)}};
  co_return co_await call_v1(call, method, target, body);
}

Task<Result<json::object>> set_lifetime(const Call& call, std::string id, double timeout) {
  return act_on(call, std::move(id), "PUT", "lifetime", {{"lifetime_s", as_lifetime(timeout)}});
}

struct NewSandbox {
  std::string template_name;
  double timeout = kUsualTimeout;
  int64_t cores = 0;
  int64_t memory_mb = 0;
  int64_t retention_s = 0;
  bool auto_pause = false;
  bool keeps_memory = true;
  bool has_auto_resume = false;
  bool auto_resume = false;
  bool secure = true;  // It always is.
  bool allows_internet = true;
  std::map<std::string, std::string> metadata;
  std::map<std::string, std::string> env;

  Form form() {
    const Form resuming = {{"enabled", &auto_resume}};
    return {
        {"templateID", &template_name, "", {1, 512}, kRequired},
        timeout_field(timeout),
        {"cpuCount", &cores, "", {1, kCpuRange.most}},
        {"memoryMB", &memory_mb, "", kMemoryRange},
        {"pausedRetentionSeconds", &retention_s, "", {1, kTtlRange.most}},
        {"autoPause", &auto_pause},
        {"autoPauseMemory", &keeps_memory},
        {"autoResume", Inner{&has_auto_resume, std::make_shared<Form>(resuming)}},
        {"secure", &secure},
        {"allow_internet_access", &allows_internet},
        {"metadata", &metadata, "", {0, 15 * kKiB}},
        {"envVars", &env, "", {0, 64 * kKiB}},
    };
  }
};

Failure no_pause_without_memory() { return not_offered("a pause that keeps only the files"); }

Result<json::object> fields_for(const Call& call, NewSandbox& wanted, json::object body) {
  json::object settings = object_at(body, "network");
  body.erase("network");
  DSEC_CHECK(refuse_fields(body, {"mcp", "iam", "volumeMounts"}));
  DSEC_CHECK(fill_from_object(wanted.form(), body));
  if (!wanted.keeps_memory) {
    return no_pause_without_memory();
  }
  if (wanted.metadata.size() > kMostMetadata) {
    return fail(Code::invalid_request, "\"metadata\" may have ", kMostMetadata, " entries");
  }
  DSEC_TRY(network, read_network(std::move(settings), wanted.allows_internet));
  json::object labels = v1::pairs_of(v1::as_entries(wanted.metadata)).as_object();
  labels[kOwnLabel] = trim(cat(network.has_public_ports ? kPublicPorts : "", ' ',
                               wanted.auto_resume ? kAutoResume : ""));
  json::object fields{{"lifetime_s", as_lifetime(wanted.timeout)},
                      {"lifetime_end", wanted.auto_pause ? "pause" : "stop"},
                      {"ttl_running_stop", 0},
                      {"wait_s", kCreatePatience},
                      {"labels", std::move(labels)},
                      {"env", v1::pairs_of(v1::as_entries(wanted.env))},
                      {"network_rules", std::move(network.rules)},
                      {"secrets", std::move(network.secrets)}};
  const std::pair<std::string_view, int64_t> optional[] = {{"cpu_cores_limit", wanted.cores},
                                                           {"memory_limit_mb", wanted.memory_mb},
                                                           {"ttl_paused_stop", wanted.retention_s}};
  for (const auto& [name, value] : optional) {
    if (value > 0) {
      fields[name] = value;
    }
  }
  if (const std::string_view key = call.exchange.header("Idempotency-Key"); !key.empty()) {
    fields["key"] = to_utf8(key);
  }
  return fields;
}

Task<Result<>> create_sandbox(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  NewSandbox wanted;
  DSEC_CO_TRY(fields, fields_for(call, wanted, std::move(body)));
  DSEC_CO_TRY(sandbox, co_await create_from_template(call, wanted.template_name, fields));
  co_return co_await call.answer(201, access_view(call, sandbox));
}

Task<Result<>> describe_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await live_sandbox(call));
  co_return co_await call.answer(200, detailed_view(call, sandbox));
}

Task<Result<>> kill_sandbox(Call& call) {
  if (const auto sandbox = co_await live_sandbox(call);
      !sandbox && sandbox.error().code != Code::sandbox_lost) {
    co_return Failure(sandbox.error());
  }
  const http::Target target{{"sandboxes", call.parameters[0]}};
  const json::object none;
  DSEC_CO_CHECK(co_await call_v1(call, "DELETE", target, none));
  co_return co_await call.answer_empty();
}

// It never shortens a running sandbox's life, nor gives an end to one that has none.
Task<Result<>> prolong(const Call& call, const json::object& sandbox, double timeout) {
  const auto end = unix_millis_of(text_at(sandbox, "lifetime_ends_at"));
  if (end && (text_at(sandbox, "state") == "paused" ||
              static_cast<double>(*end - unix_millis()) < timeout * 1000)) {
    DSEC_CO_CHECK(co_await set_lifetime(call, call.parameters[0], timeout));
  }
  co_return ok();
}

Task<Result<>> connect_to_sandbox(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  DSEC_CO_CHECK(refuse_fields(body, {"memoryMB", "cpuCount", "autoPause"}));
  double timeout = kUsualTimeout;
  bool keeps_memory = true;
  DSEC_CO_CHECK(fill_from_object({timeout_field(timeout), {"memory", &keeps_memory}}, body));
  if (!keeps_memory || call.caller.key.role < auth::Role::runner) {
    co_return keeps_memory ? fail(Code::forbidden, "this needs a key with the role runner")
                           : not_offered("a reboot at resume");
  }
  DSEC_CO_TRY(sandbox, co_await live_sandbox(call));
  DSEC_CO_CHECK(co_await prolong(call, sandbox, timeout));
  const bool is_paused = text_at(sandbox, "state") == "paused";
  if (is_paused) {
    auto resuming = act_on(call, call.parameters[0], "POST", "resume", {});
    DSEC_CO_CHECK(co_await std::move(resuming));
  }
  const bool is_resume = is_paused || call.exchange.segments().back() == "resume";
  co_return co_await call.answer(is_resume ? 201 : 200, access_view(call, sandbox));
}

Task<Result<>> set_timeout(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  double timeout = 0;
  DSEC_CO_CHECK(fill_from_object({timeout_field(timeout, kRequired)}, body));
  DSEC_CO_CHECK(co_await set_lifetime(call, call.parameters[0], timeout));
  co_return co_await call.answer_empty();
}

Task<Result<>> refresh_sandbox(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  double duration = 60;
  DSEC_CO_CHECK(fill_from_object({{"duration", &duration, "", kTtlRange}}, body));
  DSEC_CO_TRY(sandbox, co_await live_sandbox(call));
  DSEC_CO_CHECK(co_await prolong(call, sandbox, duration));
  co_return co_await call.answer_empty();
}

Task<Result<>> set_retention(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  int64_t seconds = 0;
  DSEC_CO_CHECK(
      fill_from_object({{"pausedRetentionSeconds", &seconds, "", {1, kTtlRange.most}}}, body));
  auto setting =
      act_on(call, call.parameters[0], "PUT", "lifetime", {{"ttl_paused_stop", seconds}});
  DSEC_CO_CHECK(co_await std::move(setting));
  co_return co_await call.answer_empty();
}

Task<Result<>> pause_sandbox(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  bool keeps_memory = true;
  bool is_strict = false;  // A pause that fails always says so.
  DSEC_CO_CHECK(
      fill_from_object({{"memory", &keeps_memory}, {"requireHealthyGuest", &is_strict}}, body));
  if (!keeps_memory) {
    co_return no_pause_without_memory();
  }
  DSEC_CO_TRY(sandbox, co_await live_sandbox(call));
  auto pausing = act_on(call, call.parameters[0], "POST", "pause", {});
  DSEC_CO_CHECK(co_await std::move(pausing));
  if (text_at(sandbox, "state") == "paused") {
    co_return fail(Code::key_conflict, "the sandbox is already paused");
  }
  co_return co_await call.answer_empty();
}

Task<Result<>> fork_sandbox(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  double timeout = kUsualTimeout;
  int64_t count = 1;
  DSEC_CO_CHECK(fill_from_object({timeout_field(timeout), {"count", &count, "", {1, 256}}}, body));
  json::object request{{"count", count}, {"wait_s", kCreatePatience}};
  DSEC_CO_TRY(forked, co_await act_on(call, call.parameters[0], "POST", "fork", request));
  json::value results = json::array();
  for (const json::value& fork : array_at(forked, "sandboxes")) {
    const auto timed = co_await set_lifetime(call, text_at(fork.as_object(), "id"), timeout);
    results.get_array().push_back(
        timed ? json::object{{"sandbox", access_view(call, *timed)}}
              : json::object{{"error", plain_error(timed.error(), Face::control)}});
  }
  co_return co_await answer_with(call, 201, results);
}

Task<Result<>> update_network(Call& call) {
  DSEC_CO_TRY(body, co_await read_object(call));
  if (!object_at(body, "rules").empty() || body.contains("allowPublicTraffic")) {
    co_return not_offered(R"(changing "rules" or "allowPublicTraffic" after the create)");
  }
  DSEC_CO_TRY(network, read_network(std::move(body), true));
  json::object request{{"network_rules", std::move(network.rules)}};
  DSEC_CO_CHECK(co_await act_on(call, call.parameters[0], "PUT", "network", request));
  co_return co_await call.answer_empty();
}

constexpr Route kSandboxRoutes[] = {
    {"POST", "/sandboxes", create_sandbox},
    {"POST", "/v2/sandboxes", create_sandbox},
    {"GET", "/sandboxes/{id}", describe_sandbox},
    {"DELETE", "/sandboxes/{id}", kill_sandbox},
    {"POST", "/sandboxes/{id}/connect", connect_to_sandbox},
    {"POST", "/v2/sandboxes/{id}/connect", connect_to_sandbox},
    {"POST", "/sandboxes/{id}/resume", connect_to_sandbox},
    {"POST", "/sandboxes/{id}/timeout", set_timeout},
    {"POST", "/sandboxes/{id}/refreshes", refresh_sandbox},
    {"PUT", "/sandboxes/{id}/paused-retention", set_retention},
    {"POST", "/sandboxes/{id}/pause", pause_sandbox},
    {"POST", "/sandboxes/{id}/fork", fork_sandbox},
    {"PUT", "/sandboxes/{id}/network", update_network},
};

}  // namespace

std::span<const Route> sandbox_routes() { return kSandboxRoutes; }

}  // namespace dsec::api::e2b
