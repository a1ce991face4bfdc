#include "cli/creation.h"

#include "cli/display.h"
#include "cli/interrupts.h"
#include "cli/network_fields.h"

namespace dsec::cli {
namespace {

// The first try is short, so that the user soon hears what the wait is for.
constexpr double kFirstWaitSeconds = 1;
constexpr double kUsualWaitSeconds = 120;

Result<json::object> describe(const SandboxOptions& options) {
  json::object body{{"image", options.image}};
  set_if_given(body, "backend", options.backend);
  set_if_given(body, "isolation", options.isolation);
  set_if_given(body, "firmware", options.firmware);
  if (options.dax) {
    body["dax"] = true;
  }
  if (options.durable) {
    body["durable"] = true;
  }
  if (options.no_agent) {
    body["agent"] = false;
  }
  set_if_given(body, "memory_limit_mb", options.memory_limit_mb);
  set_if_given(body, "memory_request_mb", options.memory_request_mb);
  set_if_given(body, "cpu_cores_limit", options.cpu_cores_limit);
  set_if_given(body, "disk_limit_mb", options.disk_limit_mb);
  set_if_given(body, "pids_limit", options.pids_limit);
  set_if_given(body, "ttl_running_stop", options.ttl_running_stop);
  set_if_given(body, "ttl_paused_stop", options.ttl_paused_stop);
  set_if_given(body, "lifetime_s", options.lifetime_s);
  set_if_given(body, "workdir", options.workdir);
  set_if_given(body, "init_user", options.user);
  set_if_given(body, "qos", options.qos);
  set_if_given(body, "job", options.job);
  set_if_given(body, "key", options.key);
  if (!options.layers.empty()) {
    body["layers"] = json::array(options.layers.begin(), options.layers.end());
  }
  for (const auto& [name, paths] :
       {std::pair("canaries", &options.canaries), std::pair("protected", &options.protect),
        std::pair("editable", &options.editable)}) {
    if (!paths->empty()) {
      body[name] = json::array(paths->begin(), paths->end());
    }
  }
  DSEC_TRY(env, parse_env(options.env));
  DSEC_TRY(labels, parse_pairs(options.labels, "--label"));
  body["env"] = std::move(env);
  body["labels"] = std::move(labels);
  if (!options.node_labels.empty()) {
    DSEC_TRY(node_labels, parse_pairs(options.node_labels, "--node-label"));
    body["node_labels"] = std::move(node_labels);
  }
  DSEC_CHECK(describe_network(options.network, body));
  return body;
}

Result<std::string> id_of_live(const json::object& sandbox) {
  for (const json::value& warning : array_at(sandbox, "warnings")) {
    if (warning.is_string()) {
      notify(cat("warning: ", warning.get_string()));
    }
  }
  const std::string reason = text_at(sandbox, "stop_reason");
  if (!reason.empty()) {
    return fail(Code::sandbox_stopped, "the sandbox with that key, ", text_at(sandbox, "id"),
                ", has stopped (", reason, "); use a new key");
  }
  return text_at(sandbox, "id");
}

void explain_wait(const Error& error, const std::string& image) {
  if (error.code == Code::image_importing) {
    notify(cat("importing image ", quote(image),
               " on first use, or booting it for a VM, which can take minutes; waiting"));
  } else {
    notify(cat("waiting for room: ", error.message));
  }
}

}  // namespace

Result<std::string> create_sandbox(Api& api, const SandboxOptions& options) {
  DSEC_TRY(body, describe(options));
  return create_from_body(api, std::move(body), options.wait_s);
}

Result<std::string> create_from_body(Api& api, json::object body, std::optional<double> wait_s) {
  const std::string image = text_at(body, "image");
  Call call{.method = "POST", .path = {"sandboxes"}, .json = std::move(body)};
  const double allowed = wait_s.value_or(kUsualWaitSeconds);
  Deadline deadline = after(from_seconds(allowed));
  double wait = std::min(allowed, kFirstWaitSeconds);
  std::optional<Code> explained;
  while (true) {
    (*call.json)["wait_s"] = wait;
    call.patience = from_seconds(wait) + Call().patience;
    const Deadline earliest_retry = after(from_seconds(std::min(wait, kFirstWaitSeconds)));
    const auto sandbox = api.call(call);
    if (sandbox) {
      return id_of_live(*sandbox);
    }
    const Error& error = sandbox.error();
    // An import is waited for to its end, unless the user has set a limit.
    if (error.code == Code::image_importing && !wait_s) {
      deadline = after(from_seconds(allowed));
    }
    const bool can_wait = error.code == Code::image_importing || error.code == Code::no_capacity;
    if (!can_wait || Clock::now() >= deadline) {
      return Failure(error);
    }
    if (std::exchange(explained, error.code) != error.code) {
      explain_wait(error, image);
    }
    // A full queue refuses at once, whatever the wait.
    DSEC_CHECK(pause_for(earliest_retry - Clock::now(), api.interrupt()));
    const std::chrono::duration<double> left = deadline - Clock::now();
    wait = std::clamp(left.count(), 0.0, kUsualWaitSeconds);
  }
}

Result<> undo_create(Api& api, const SandboxOptions& options) {
  DSEC_TRY(page, api.call({"GET", {"sandboxes"}, {{"key", options.key.value()}}}));
  for (const json::value& sandbox : array_at(page, "sandboxes")) {
    if (sandbox.is_object()) {
      DSEC_CHECK(api.call({"DELETE", {"sandboxes", text_at(sandbox.get_object(), "id")}}));
    }
  }
  return {};
}

}  // namespace dsec::cli
