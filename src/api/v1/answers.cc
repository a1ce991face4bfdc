#include "api/v1/answers.h"

#include <boost/json/value.hpp>

#include "api/v1/device_names.h"
#include "api/v1/network_body.h"
#include "api/v1/verify_body.h"
#include "base/crypto.h"
#include "image/disk_image.h"

namespace dsec::api::v1 {
namespace {

using Value = json::value;
using Finished = Stepped<protocol::Finished>;

template <class T>
struct Member {
  std::string_view name;
  // A JSON type, "rules" or "objects"; a plain array or object holds strings. "?" after it: may be
  // null. "!" after it: left out in place of null.
  std::string_view type;
  Value (*get)(const T&);
};

Value text_or_null(std::string_view bytes) { return bytes.empty() ? Value() : text(bytes); }

Value base64_unless_text(std::string_view bytes) {
  return is_utf8(bytes) ? Value() : json::string(to_base64(bytes));
}

Value name_of(protocol::Outcome outcome) {
  constexpr const char* kNames[] = {"exited", "signaled", "timed_out", "out_of_memory"};
  return kNames[static_cast<size_t>(outcome)];
}

Value layer_digests(const Image& image) {
  json::array digests;
  for (const Layer& layer : image.layers) {
    digests.emplace_back(layer.digest);
  }
  return digests;
}

Value size_of(const Image& image) {
  uint64_t bytes = 0;
  for (const Layer& layer : image.layers) {
    bytes += layer.size_bytes;
  }
  return bytes;
}

// `it` is the thing being described.
#define DSEC_GET(...) [](const auto& it) -> Value { return __VA_ARGS__; }

const Member<Error> kError[] = {
    {"code", "string", DSEC_GET(text(traits(it.code).name))},
    {"message", "string", DSEC_GET(text(it.message))},
    {"fault", "string", DSEC_GET(traits(it.code).platform_fault ? "platform" : "caller")},
    {"retryable", "boolean", DSEC_GET(traits(it.code).retryable&& it.executed == Executed::no)},
    {"executed", "string", DSEC_GET(text(dsec::name_of(it.executed)))},
    {"stop_reason", "string!", DSEC_GET(text_or_null(dsec::name_of(stop_reason_in(it))))},
};

const Shape& shape(const SandboxView& sandbox) { return sandbox.record.description.shape; }

const network::Wishes& wishes(const SandboxView& sandbox) {
  return sandbox.record.description.network;
}

Value recovery_of(const Recovery& recovery) {
  if (recovery.moves == 0) {
    return nullptr;
  }
  json::array differences;
  for (const Difference& difference : recovery.differences) {
    differences.push_back(json::object{{"index", difference.index},
                                       {"step", text_or_null(difference.step)},
                                       {"what", text(difference.what)}});
  }
  return json::object{{"moves", recovery.moves},
                      {"from_id", text(recovery.from_id)},
                      {"from_node", text(recovery.from_node)},
                      {"checkpoint_index", recovery.checkpoint_index},
                      {"steps_rerun", recovery.steps_rerun},
                      {"differences", std::move(differences)},
                      {"not_restored", list_of(recovery.not_restored)}};
}

const Lifetime& lifetime(const SandboxView& it) { return it.record.description.lifetime; }

const Member<SandboxView> kSandbox[] = {
    {"id", "string", DSEC_GET(text(it.record.id))},
    {"state", "string", DSEC_GET(text(dsec::name_of(it.record.state)))},
    {"backend", "string", DSEC_GET(text(it.record.description.backend))},
    {"isolation", "string", DSEC_GET(text(word_for(kIsolations, shape(it).kind)))},
    {"emulated", "boolean?",
     DSEC_GET(shape(it).kind == BackendKind::container ? Value()
                                                       : Value(it.record.description.emulated))},
    {"agent", "boolean", DSEC_GET(!it.record.description.lacks_agent)},
    {"image", "string", DSEC_GET(text(shape(it).image))},
    {"layers", "array", DSEC_GET(list_of(shape(it).layers))},
    {"image_digest", "string", DSEC_GET(text(it.record.description.image_digest))},
    {"layer_digests", "array", DSEC_GET(list_of(it.record.description.layer_digests))},
    {"node", "string", DSEC_GET(text(it.node.name))},
    {"node_url", "string?", DSEC_GET(it.node.is_in_cluster ? text(it.node.url) : Value())},
    {"project", "string",
     DSEC_GET(text(auth::shown_project(auth::split_job(it.record.job).project)))},
    {"job", "string?", DSEC_GET(text_or_null(auth::split_job(it.record.job).name))},
    {"key", "string?", DSEC_GET(text_or_null(it.record.key))},
    {"labels", "object", DSEC_GET(pairs_of(it.record.description.labels))},
    {"created_at", "string", DSEC_GET(timestamp(it.record.description.created_at_ms))},
    {"stop_reason", "string?", DSEC_GET(text_or_null(dsec::name_of(it.record.stop_reason)))},
    {"warnings", "array", DSEC_GET(list_of(it.record.description.warnings))},
    {"memory_limit_mb", "integer", DSEC_GET(shape(it).memory_limit_mb)},
    {"memory_request_mb", "integer?",
     DSEC_GET(shape(it).memory_request_mb > 0 ? Value(shape(it).memory_request_mb) : Value())},
    {"cpu_cores_limit", "number", DSEC_GET(thousandths(shape(it).cpu_millis))},
    {"disk_limit_mb", "integer", DSEC_GET(shape(it).disk_limit_mb)},
    {"pids_limit", "integer", DSEC_GET(shape(it).pids_limit)},
    {"ttl_running_stop", "number", DSEC_GET(thousandths(it.record.description.idle_ttl_ms))},
    {"ttl_paused_stop", "number", DSEC_GET(thousandths(it.record.description.paused_ttl_ms))},
    {"lifetime_ends_at", "string?",
     DSEC_GET(lifetime(it).ends_at_ms > 0 ? timestamp(lifetime(it).ends_at_ms) : Value())},
    {"lifetime_end", "string", DSEC_GET(lifetime(it).pauses ? "pause" : "stop")},
    {"paused_at", "string?",
     DSEC_GET(it.record.state == State::paused ? timestamp(it.record.paused_at_ms) : Value())},
    {"forked_from", "string?", DSEC_GET(text_or_null(it.record.description.forked_from))},
    {"reclaimed_bytes", "integer?",
     DSEC_GET(it.record.state == State::paused && it.record.reclaimed_bytes
                  ? Value(*it.record.reclaimed_bytes)
                  : Value())},
    {"network_rules", "rules", DSEC_GET(to_json(wishes(it).rules))},
    {"private_network", "string?", DSEC_GET(text_or_null(wishes(it).private_network))},
    {"network_name", "string?", DSEC_GET(text_or_null(wishes(it).private_name))},
    {"secrets", "objects", DSEC_GET(secrets_of(wishes(it)))},
    {"recording", "object?", DSEC_GET(recording_of(wishes(it)))},
    {"network_mbps", "number", DSEC_GET(thousandths(wishes(it).kilobits_per_second))},
    {"network_connections_per_s", "integer", DSEC_GET(wishes(it).connections_per_second)},
    {"qos", "string", DSEC_GET(it.record.description.qos == Qos::batch ? "batch" : "latency")},
    {"durable", "boolean", DSEC_GET(it.record.description.durable)},
    {"recovery", "object?", DSEC_GET(recovery_of(it.record.description.recovery))},
};

const Member<Finished> kResult[] = {
    {"outcome", "string", DSEC_GET(name_of(it.value.outcome))},
    {"exit_code", "integer", DSEC_GET(it.value.exit_code)},
    {"stdout", "string", DSEC_GET(text(it.value.out))},
    {"stderr", "string", DSEC_GET(text(it.value.err))},
    {"stdout_base64", "string!", DSEC_GET(base64_unless_text(it.value.out))},
    {"stderr_base64", "string!", DSEC_GET(base64_unless_text(it.value.err))},
    {"truncated", "boolean", DSEC_GET(it.value.truncated)},
    {"wall_ms", "integer", DSEC_GET((it.value.wall_us + 500) / 1000)},
    {"cpu_ms", "integer", DSEC_GET((it.value.cpu_us + 500) / 1000)},
    {"stalled_ms", "integer?",
     DSEC_GET(it.value.stall_known ? Value((it.value.stalled_us + 500) / 1000) : Value())},
    {"oom_kills", "integer", DSEC_GET(it.value.oom_kills)},
    {"shell_reset", "boolean", DSEC_GET(it.value.shell_reset)},
    {"replayed", "boolean", DSEC_GET(it.replayed)},
    {"index", "integer", DSEC_GET(it.index)},
};

const Member<ProcessEnd> kProcessEnd[] = {
    {"outcome", "string", DSEC_GET(name_of(it.outcome))},
    {"exit_code", "integer", DSEC_GET(it.exit_code)},
    {"stdout", "string", DSEC_GET(text(it.out))},
    {"stderr", "string", DSEC_GET(text(it.err))},
    {"stdout_base64", "string!", DSEC_GET(base64_unless_text(it.out))},
    {"stderr_base64", "string!", DSEC_GET(base64_unless_text(it.err))},
    {"truncated", "boolean", DSEC_GET(it.truncated)},
};

const Member<protocol::ProcessState> kProcess[] = {
    {"id", "integer", DSEC_GET(it.id)},
    {"pid", "integer", DSEC_GET(it.pid)},
    {"running", "boolean", DSEC_GET(it.running)},
    {"outcome", "string?", DSEC_GET(it.running ? Value() : name_of(it.outcome))},
    {"exit_code", "integer?", DSEC_GET(it.running ? Value() : Value(it.exit_code))},
};

const Member<Image> kImage[] = {
    {"name", "string", DSEC_GET(text(auth::split_image(it.name).name))},
    {"project", "string", DSEC_GET(text(auth::shown_project(auth::split_image(it.name).project)))},
    {"kind", "string",
     DSEC_GET(it.loose             ? "layer"
              : image::is_disk(it) ? "disk"
                                   : "image")},
    {"digest", "string", DSEC_GET(text(it.digest))},
    {"layer_digests", "array", layer_digests},
    {"size_bytes", "integer", size_of},
    {"source", "string", DSEC_GET(text(it.source))},
    {"created_at", "string", DSEC_GET(timestamp(it.created_at_ms))},
};

const Member<Stepped<Snapshot>> kSnapshot[] = {
    {"name", "string", DSEC_GET(text(it.value.name))},
    {"digest", "string", DSEC_GET(text(it.value.digest))},
    {"size_bytes", "integer", DSEC_GET(it.value.size_bytes)},
    {"warnings", "array", DSEC_GET(list_of(it.value.warnings))},
    {"replayed", "boolean", DSEC_GET(it.replayed)},
};

const Member<Checkpoint> kCheckpoint[] = {
    {"name", "string", DSEC_GET(text(it.name))},
    {"index", "integer", DSEC_GET(it.index)},
    {"size_bytes", "integer", DSEC_GET(it.size_bytes)},
};

Value lease_of(const JobView& job) {
  const Lease& lease = job.settings.lease;
  if (lease.ttl_ms == 0) {
    return nullptr;
  }
  const int64_t expires_at_ms =
      lease.lapsed_at_ms != 0 ? static_cast<int64_t>(lease.lapsed_at_ms)
                              : unix_millis() + (job.settings.expires_at - Clock::now()) / 1ms;
  return {{"ttl_s", thousandths(lease.ttl_ms)},
          {"remove_after_s", thousandths(lease.remove_after_ms)},
          {"expires_at", timestamp(expires_at_ms)},
          {"lapsed", lease.lapsed_at_ms != 0},
          {"trainer", lease.trainer}};
}

Value model_of(const JobView& job) {
  const ModelEndpoint& model = job.settings.model;
  if (model.url.empty()) {
    return nullptr;
  }
  return {{"url", text(model.url)}, {"policy_version", text_or_null(model.policy_version)}};
}

const Member<JobView> kJob[] = {
    {"job", "string", DSEC_GET(text(auth::split_job(it.name).name))},
    {"running", "integer", DSEC_GET(it.running)},
    {"paused", "integer", DSEC_GET(it.paused)},
    {"lease", "object?", lease_of},
    {"model", "object?", model_of},
};

Value state_of(const RolloutRecord& rollout) {
  if (rollout.finished_at_us != 0) {
    return "finished";
  }
  return rollout.status.worker_id.empty() ? "queued" : "running";
}

Value program_of(const RolloutRecord& rollout) {
  const bool has_one = rollout.finished_at_us != 0 && !rollout.status.failed;
  return has_one ? Value(to_json(Finished{rollout.status.program})) : Value();
}

Value verify_of(const RolloutRecord& rollout) {
  const RolloutStatus& status = rollout.status;
  const bool has_one = rollout.finished_at_us != 0 && status.verify_index != 0;
  return has_one ? Value(to_json(Stepped<Verified>{status.verified, status.verify_index}))
                 : Value();
}

Value error_of(const RolloutRecord& rollout) {
  const protocol::Failed& error = rollout.status.error;
  if (rollout.finished_at_us == 0 || !rollout.status.failed) {
    return nullptr;
  }
  return to_json(Error{error.code, error.message, error.executed}).at("error");
}

const Member<RolloutRecord> kRollout[] = {
    {"key", "string", DSEC_GET(text(it.key))},
    {"job", "string", DSEC_GET(text(auth::split_job(it.job).name))},
    {"state", "string", state_of},
    {"sandbox", "string?", DSEC_GET(text_or_null(it.status.sandbox_id))},
    {"worker", "string?", DSEC_GET(text_or_null(it.status.worker_id))},
    {"program", "object?", program_of},
    {"result", "string?", DSEC_GET(it.status.has_result ? text(it.status.result) : Value())},
    {"verify", "object?", verify_of},
    {"error", "object?", error_of},
};

#undef DSEC_GET

template <class T, size_t Count>
json::object render(const Member<T> (&members)[Count], const T& subject) {
  json::object object(Count);
  for (const Member<T>& member : members) {
    Value value = member.get(subject);
    if (!value.is_null() || !member.type.ends_with('!')) {
      object[member.name] = std::move(value);
    }
  }
  return object;
}

template <class T, size_t Count>
json::object describe(const Member<T> (&members)[Count]) {
  json::object properties;
  json::array required;
  for (const Member<T>& member : members) {
    const std::string_view type = member.type.substr(0, member.type.find_first_of("?!"));
    json::object& schema = properties[member.name].emplace_object();
    schema["type"] = member.type.ends_with('?') ? Value(json::array{type, "null"}) : Value(type);
    if (member.type == "array" || member.type == "object") {
      schema[type == "array" ? "items" : "additionalProperties"].emplace_object()["type"] =
          "string";
    }
    if (type == "rules") {
      schema = {{"type", "object"}, {"additionalProperties", json::object{{"type", "boolean"}}}};
    } else if (type == "objects") {
      schema = {{"type", "array"}, {"items", json::object{{"type", "object"}}}};
    }
    if (!member.type.ends_with('!')) {
      required.emplace_back(member.name);
    }
  }
  return {
      {"type", "object"}, {"properties", std::move(properties)}, {"required", std::move(required)}};
}

}  // namespace

json::object to_json(const Error& error) {
  json::object wrapper;
  wrapper["error"] = render(kError, error);
  return wrapper;
}

json::object to_json(const SandboxView& sandbox) { return render(kSandbox, sandbox); }
json::object to_json(const Finished& result) { return render(kResult, result); }
json::object to_json(const protocol::ProcessState& process) { return render(kProcess, process); }
json::object to_json(const ProcessEnd& end) { return render(kProcessEnd, end); }
json::object to_json(const Image& image) { return render(kImage, image); }
json::object to_json(const Stepped<Snapshot>& snapshot) { return render(kSnapshot, snapshot); }

json::object to_json(const JobView& job) { return render(kJob, job); }
json::object to_json(const RolloutRecord& rollout) { return render(kRollout, rollout); }
json::object to_json(const Checkpoint& checkpoint) { return render(kCheckpoint, checkpoint); }

json::object view(const Node& node, const Record& record) {
  return to_json(SandboxView{record, node.options()});
}

json::object error_event(const Error& error) {
  json::object line = to_json(error);
  line["event"] = "error";
  return line;
}

json::object member_schemas() {
  return {
      {"Error", describe(kError)},           {"Sandbox", describe(kSandbox)},
      {"Result", describe(kResult)},         {"Process", describe(kProcess)},
      {"Image", describe(kImage)},           {"Snapshot", describe(kSnapshot)},
      {"Checkpoint", describe(kCheckpoint)}, {"Job", describe(kJob)},
      {"Rollout", describe(kRollout)},
  };
}

}  // namespace dsec::api::v1
