#include "cli/replay/processes.h"

#include <algorithm>

#include "base/crypto.h"
#include "cli/display.h"
#include "cli/entry_text.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr Duration kSilentWait = 5s;

// The caller may have waited for its end, which may take longer this time.
Duration time_to_end(Duration had) { return had * 3 / 2 + 2s; }

// It may have been cut short on purpose, so it gets little more than it had.
Duration time_before_control(const LogEntry& control, bool has_terminal, Duration had) {
  constexpr Duration kMargin = 250ms;
  if (control.kind != "input") {
    return had + kMargin;
  }
  // A pipe holds input until it is wanted, but a terminal acts on Ctrl-C at once. Keys follow one
  // another closely, and whole margins would add up.
  return has_terminal ? had + std::min(had, kMargin) : Duration();
}

}  // namespace

Deadline ReplayedProcesses::due(const LogEntry& next, LogTime now) const {
  const auto addressed = next.is_for_process()
                             ? id_for_logged_.find(size_at(next.request, "process"))
                             : id_for_logged_.end();
  Deadline latest;
  for (const auto& [id, process] : running_) {
    const Duration had = std::clamp<LogTime>(now - process.logged, 0ms, 24h);
    const bool is_addressed = addressed != id_for_logged_.end() && addressed->second == id;
    const Duration allowed =
        is_addressed ? time_before_control(next, terminals_.contains(id), had) : time_to_end(had);
    latest = std::max(latest, process.replayed + std::min(allowed, longest_wait_));
  }
  return latest;
}

Result<> ReplayedProcesses::drop_ended() {
  DSEC_TRY(reply, replica_.send(replica_.to("GET", {"processes"})));
  std::set<uint64_t> alive;
  for (const json::object& process : objects_at(reply.answer, "processes")) {
    if (!object_at(process, "error").empty()) {
      return Failure(error_in(process));
    }
    if (flag_at(process, "running")) {
      alive.insert(size_at(process, "id"));
    }
  }
  std::erase_if(running_, [&](const auto& process) { return !alive.contains(process.first); });
  return {};
}

Result<> ReplayedProcesses::wait_before(const LogEntry& next, LogTime now) {
  const Deadline began = Clock::now();
  for (Duration pause = 2ms; any_running(); pause = std::min<Duration>(pause * 2, 100ms)) {
    DSEC_CHECK(drop_ended());
    const Duration left = due(next, now) - Clock::now();
    if (left <= Duration()) {
      break;
    }
    if (Clock::now() > began + kSilentWait && !std::exchange(explained_, true)) {
      notify(cat("before entry ", next.index, ", a background process gets the time that it had; ",
                 "--process-wait sets a limit"));
    }
    DSEC_CHECK(pause_for(std::min(pause, left), replica_.api().interrupt()));
  }
  return {};
}

Result<Reply> ReplayedProcesses::start(const LogEntry& entry, LogTime now) {
  json::object body = entry.request;
  body.erase("keep_output");  // It would wait for a reader.
  DSEC_TRY(reply, replica_.post({"processes"}, std::move(body)));
  if (!reply.refusal) {
    const uint64_t id = size_at(reply.answer, "id");
    running_[id] = {now, Clock::now()};
    if (entry.request.contains("terminal")) {
      terminals_.insert(id);
    }
    if (entry.succeeded()) {
      id_for_logged_[size_at(*entry.result, "id")] = id;
    }
  }
  return std::move(reply);
}

bool ReplayedProcesses::knows(const LogEntry& entry) const {
  return id_for_logged_.contains(size_at(entry.request, "process"));
}

Result<Reply> ReplayedProcesses::send_input(const std::string& id, const json::object& request) {
  Call call = replica_.to("POST", {"processes", id, "stdin"});
  call.query = {{"step", unique_name()}, {"close", flag_at(request, "close") ? "true" : "false"}};
  call.bytes = bytes_at(request, "data");
  const Deadline give_up = after(longest_wait_);
  while (true) {
    DSEC_TRY(reply, replica_.send(call));
    const bool is_behind = reply.refusal && reply.refusal->code == Code::quota_exceeded;
    if (!is_behind || Clock::now() >= give_up) {
      return std::move(reply);
    }
    DSEC_CHECK(pause_for(100ms, replica_.api().interrupt()));
  }
}

Result<Reply> ReplayedProcesses::control(const LogEntry& entry, LogTime now) {
  const uint64_t number = id_for_logged_.at(size_at(entry.request, "process"));
  const std::string id = cat(number);
  json::object body = entry.request;
  body.erase("process");
  Result<Reply> reply;
  if (entry.kind == "input") {
    reply = send_input(id, body);
  } else if (entry.kind == "signal") {
    reply = replica_.post({"processes", id, "signal"}, std::move(body));
  } else if (entry.kind == "resize") {
    Call call = replica_.to("POST", {"processes", id, "resize"});
    call.json = std::move(body);
    reply = replica_.send(call);
  } else {
    reply = replica_.send(replica_.to("DELETE", {"processes", id}));
  }
  if (const auto found = running_.find(number); found != running_.end()) {
    found->second.logged = now;
    found->second.replayed = Clock::now();
  }
  return reply;
}

// As an `exit` entry has it. Empty if the process has been removed.
Result<json::object> ReplayedProcesses::read_end(uint64_t id) {
  DSEC_TRY(refusal, replica_.open(replica_.to("GET", {"processes", cat(id), "output"})));
  if (refusal) {
    return json::object();
  }
  std::string out;
  std::string err;
  while (true) {
    DSEC_TRY(event, replica_.api().read_event());
    const std::string kind = text_at(event, "event");
    if (kind == "error") {
      return Failure(error_in(event));
    }
    if (kind == "exit") {
      replica_.api().hang_up();
      event["stdout_base64"] = to_base64(out);
      event["stderr_base64"] = to_base64(err);
      return std::move(event);
    }
    (text_at(event, "stream") == "stderr" ? err : out) += bytes_at(event, "data");
  }
}

Result<Difference> ReplayedProcesses::compare_end(const LogEntry& entry, LogTime now) {
  const uint64_t id = id_for_logged_.at(size_at(entry.request, "process"));
  const json::object& logged = entry.result.value();
  if (const auto found = running_.find(id); found != running_.end()) {
    const Duration had = std::clamp<LogTime>(now - found->second.logged, 0ms, 24h);
    const Deadline give_up = after(std::min(longest_wait_, 10 * had + 60s));
    for (Duration pause = 1ms; running_.contains(id);
         pause = std::min<Duration>(pause * 2, 100ms)) {
      if (Clock::now() >= give_up) {
        return differing("outcome", format_ending(logged), "still running");
      }
      DSEC_CHECK(pause_for(pause, replica_.api().interrupt()));
      DSEC_CHECK(drop_ended());
    }
  }
  DSEC_TRY(replayed, read_end(id));
  if (replayed.empty()) {
    return Difference();
  }
  // What a terminal echoes, and where a long output is cut, depend on timing.
  if (terminals_.contains(id) || flag_at(logged, "truncated")) {
    return differing("outcome", format_ending(logged), format_ending(replayed));
  }
  return compare_results(logged, replayed);
}

void ReplayedProcesses::forget() {
  terminals_.clear();
  id_for_logged_.clear();
  running_.clear();
}

}  // namespace dsec::cli
