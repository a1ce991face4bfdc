#include "node/sandbox.h"

#include <algorithm>

#include "network/plan.h"

namespace dsec {

std::string_view name_of(State state) {
  constexpr std::string_view kNames[] = {"starting", "running", "stopped", "lost", "paused"};
  return kNames[static_cast<size_t>(state)];
}

std::string_view name_of(StopReason reason) {
  constexpr std::string_view kNames[] = {
      "",          "deleted",    "idle_ttl",      "disk_limit",   "shutdown",           "crashed",
      "node_lost", "paused_ttl", "lease_expired", "guest_halted", "guest_unresponsive", "evicted",
      "moved",     "lifetime"};
  return kNames[static_cast<size_t>(reason)];
}

std::string_view name_of(Cause cause) {
  constexpr std::string_view kNames[] = {"caller", "lease", "model", "work", "pressure"};
  return kNames[static_cast<size_t>(cause)];
}

// Whatever the caller and the sandbox did not bring about is a loss, and so a platform fault.
State state_after(StopReason reason) {
  const bool lost = reason == StopReason::crashed || reason == StopReason::node_lost ||
                    reason == StopReason::evicted || reason == StopReason::moved;
  return lost ? State::lost : State::stopped;
}

Limits limits_of(const Shape& shape) {
  return {shape.memory_limit_mb * kMiB, static_cast<double>(shape.cpu_millis) / 1000,
          shape.disk_limit_mb * kMiB, static_cast<uint32_t>(shape.pids_limit)};
}

Error Sandbox::gone(Executed executed) const {
  const bool goes_on = record.was_cut_off() && record.description.durable;
  const std::string_view advice =
      goes_on ? " with the same key, to go on where it was" : ", with a new key";
  return {record.was_cut_off() ? Code::sandbox_lost : Code::sandbox_stopped,
          cat("sandbox ", record.id, " is ", name_of(record.state), " (",
              name_of(record.stop_reason), "); create a new one", record.key.empty() ? "" : advice),
          executed};
}

// Errors are logged and replayed as their code and message, so the message is all there is.
StopReason stop_reason_in(const Error& error) {
  if (error.code != Code::sandbox_stopped && error.code != Code::sandbox_lost) {
    return StopReason::none;
  }
  for (auto reason = kLastStopReason; reason != StopReason::none;
       reason = static_cast<StopReason>(static_cast<int>(reason) - 1)) {
    if (error.message.find(cat(" (", name_of(reason), "); create")) != std::string::npos) {
      return reason;
    }
  }
  return StopReason::none;
}

ProcessRecord& Sandbox::process(uint32_t id) {
  if (const auto found = std::ranges::find(processes, id, &ProcessRecord::id);
      found != processes.end()) {
    return *found;
  }
  constexpr size_t kMost = 1024;
  if (processes.size() == kMost) {
    processes.erase(processes.begin());
  }
  return processes.emplace_back(
      id, from_unix_millis(static_cast<int64_t>(record.description.created_at_ms)));
}

Deadline from_unix_millis(int64_t time) {
  return Clock::now() - std::chrono::milliseconds(unix_millis() - time);
}

Task<> until_settled(SandboxPtr sandbox) {
  while (const auto changing = sandbox->changing) {
    sandbox->rest.cancelled = true;
    co_await changing->wait();
  }
}

std::string_view first_difference(const Shape& left, const Shape& right) {
  const std::pair<std::string_view, bool> fields[] = {
      {"backend", left.kind == right.kind},
      {"dax", left.dax == right.dax},
      {"firmware", left.firmware == right.firmware},
      {"agent", left.no_agent == right.no_agent},
      {"image", left.image == right.image},
      {"layers", left.layers == right.layers},
      {"env", left.env == right.env},
      {"workdir", left.workdir == right.workdir},
      {"init_user", left.user == right.user},
      {"memory_limit_mb", left.memory_limit_mb == right.memory_limit_mb},
      {"memory_request_mb", left.memory_request_mb == right.memory_request_mb},
      {"cpu_cores_limit", left.cpu_millis == right.cpu_millis},
      {"disk_limit_mb", left.disk_limit_mb == right.disk_limit_mb},
      {"pids_limit", left.pids_limit == right.pids_limit},
      {"canaries", left.audit_rules.canaries == right.audit_rules.canaries},
      {"protected", left.audit_rules.protect == right.audit_rules.protect},
      {"editable", left.audit_rules.editable == right.audit_rules.editable},
  };
  for (const auto& [name, same] : fields) {
    if (!same) {
      return name;
    }
  }
  return {};
}

Result<> check_same_sandbox(const Record& existing, const Description& wanted) {
  auto differs = first_difference(existing.description.shape, wanted.shape);
  if (differs.empty()) {
    differs = network::first_difference(existing.description.network, wanted.network);
  }
  if (!differs.empty()) {
    return fail(Code::key_conflict, "key ", quote(existing.key), " belongs to sandbox ",
                existing.id, ", which has another ", differs, "; use a new key");
  }
  return {};
}

}  // namespace dsec
