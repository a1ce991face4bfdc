#include "cli/replay/replayer.h"

#include <algorithm>

#include "cli/device_commands.h"
#include "cli/display.h"
#include "cli/entry_text.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr size_t kMostCheckpoints = 64;
constexpr double kUsualTimeoutSeconds = 600;
constexpr double kLongestTimeoutSeconds = 30 * 86400;

// A little short, since the log's times are rounded.
LogTime duration_of(const LogEntry& entry) {
  const double millis = entry.result ? real_at(*entry.result, "wall_ms").value_or(0) : 0;
  return LogTime(static_cast<int64_t>(std::clamp(millis - 5, 0.0, kLongestTimeoutSeconds * 1000)));
}

// On a crowded node it may also be held back, and stalled.
Duration patience_for(const json::object& command) {
  const double timeout = real_at(command, "timeout_s").value_or(kUsualTimeoutSeconds);
  return from_seconds(std::clamp(timeout, 0.0, kLongestTimeoutSeconds)) + Call().patience + 2h;
}

// The log has a star for each letter of a key, and a shell takes those for a glob.
bool seems_to_mask_a_key(const LogEntry& entry) {
  constexpr size_t kShortestKey = 32;
  return to_text(entry.request).find(std::string(kShortestKey, '*')) != std::string::npos;
}

// The name may have passed to another snapshot since.
json::object with_base_pinned(const LogEntry& verify) {
  json::object body = verify.request;
  const std::string base = text_at(body, "base");
  const std::string digest = verify.result ? text_at(*verify.result, "base_digest") : "";
  if (!base.empty() && !digest.empty() && base.find('@') == std::string::npos) {
    body["base"] = cat(base, '@', digest);
  }
  return body;
}

std::string why_untrusted(const LogEntry& entry) {
  return entry.result ? cat("it ended with ", text_at(entry.error(), "code"))
                      : "it has no result in the log";
}

}  // namespace

Result<Findings> Replayer::run() {
  while (true) {
    DSEC_TRY(entry, script_.next());
    if (!entry) {
      return findings_;
    }
    advance_clock(*entry);
    const auto difference = take(*entry);
    if (!difference) {
      return fail_within(difference.error(), "no step has differed so far, but the replay cannot ",
                         "go on at ", name_entry(*entry));
    }
    if (!difference->empty()) {
      DSEC_TRY(text, report(*entry, *difference));
      findings_.difference = std::move(text);
      return findings_;
    }
    if (entry->kind == "command") {
      busy_until_ = std::max(busy_until_, now_ + duration_of(*entry));
    }
  }
}

void Replayer::advance_clock(const LogEntry& entry) {
  // A fork has the files of the entry before its create, however much later it was made.
  if (entry.kind == "create") {
    paused_at_.reset();
    busy_until_ = {};
    return;
  }
  if (entry.kind == "pause" && !paused_at_) {
    paused_at_ = entry.time();
  } else if (entry.kind == "resume" && paused_at_) {
    paused_for_ += entry.time() - *paused_at_;
    paused_at_.reset();
  }
  now_ = paused_at_.value_or(entry.time()) - paused_for_;
}

Result<Difference> Replayer::take(const LogEntry& entry) {
  DSEC_TRY(treatment, treatment_of(entry));
  if (treatment == Treatment::skip) {
    ++findings_.skipped;
    return Difference();
  }
  Observation seen;
  if (treatment == Treatment::lost) {
    seen.doubt = why_untrusted(entry) + ", and the log lacks its content, so it was not repeated";
  } else if (treatment == Treatment::attempt && !script_.compares_after(entry.index)) {
    // It may well be a command that never ends.
    seen.doubt = why_untrusted(entry) + ", and no step follows, so it was not repeated";
  } else if (entry.is_for_process() && !processes_.knows(entry)) {
    seen.doubt = "the log lacks the start of its process, so it was not repeated";
  } else if (entry.kind == "exit") {
    DSEC_TRY(difference, processes_.compare_end(entry, now_));
    seen.difference = std::move(difference);
    findings_.unwatched -= std::min<uint64_t>(findings_.unwatched, 1);
  } else {
    DSEC_CHECK(processes_.wait_before(entry, now_));
    DSEC_CHECK(keep_pace(entry));
    DSEC_TRY(observed, repeat(entry));
    seen = std::move(observed);
    if (seems_to_mask_a_key(entry)) {
      last_doubt_ = cat("entry ", entry.index, " may be the cause: a key in it seems to be masked");
    }
    if (treatment == Treatment::attempt) {
      seen = {.doubt = why_untrusted(entry) + ", so it was repeated but not compared"};
    }
  }
  if (!seen.doubt.empty()) {
    ++findings_.doubted;
    notify(cat("warning: ", name_entry(entry), ": ", seen.doubt));
    if (!entry.is_read()) {
      last_doubt_ = cat("entry ", entry.index, " may be the cause: ", printable(seen.doubt));
    }
  } else if (seen.difference.empty()) {
    ++findings_.same;
  }
  return std::move(seen.difference);
}

// Nothing tells when a guest is ready for input, or has acted on it. So it gets the time it had.
Result<> Replayer::keep_pace(const LogEntry& entry) {
  if (entry.is_device_input() || last_was_input_) {
    const Duration had = std::clamp<LogTime>(now_ - last_logged_, 0ms, 24h);
    const Deadline due = last_replayed_ + std::min(had, longest_wait_);
    DSEC_CHECK(pause_for(std::max(due - Clock::now(), Duration()), replica_.api().interrupt()));
  }
  last_logged_ = now_;
  last_replayed_ = Clock::now();
  last_was_input_ = entry.is_device_input();
  return {};
}

Result<Observation> Replayer::repeat(const LogEntry& entry) {
  if (entry.is_write()) {
    return transfers_.write(entry);
  }
  if (entry.is_read()) {
    return transfers_.read(entry);
  }
  DSEC_TRY(reply, send(entry));
  if (reply.refusal || !entry.succeeded()) {
    return Observation{compare_errors(entry, reply.refusal)};
  }
  // The base is then not of this replica, and what its set-up wrote may well differ.
  if (entry.request.contains("base")) {
    reply.answer["dropped"] = array_at(*entry.result, "dropped");
  }
  const bool has_output = entry.kind == "command" || entry.kind == "verify";
  return Observation{has_output ? compare_results(*entry.result, reply.answer) : ""};
}

Result<Reply> Replayer::send(const LogEntry& entry) {
  if (entry.kind == "command") {
    return replica_.post({"commands"}, entry.request, patience_for(entry.request));
  }
  if (entry.kind == "verify") {
    return replica_.post({"verify"}, with_base_pinned(entry),
                         kImagePatience + patience_for(entry.request));
  }
  if (entry.kind == "start") {
    findings_.unwatched += entry.succeeded() ? 1 : 0;
    return processes_.start(entry, now_);
  }
  if (entry.is_for_process()) {
    return processes_.control(entry, now_);
  }
  if (entry.is_device_input()) {
    return replica_.post({entry.kind}, entry.request, kTypingPatience);
  }
  if (entry.kind == "network") {
    Call call = replica_.to("PUT", {"network"});
    call.json = entry.request;
    (*call.json)["step"] = unique_name();
    return replica_.send(call);
  }
  if (entry.kind == "checkpoint") {
    return take_checkpoint(entry);
  }
  if (entry.kind == "rollback") {
    return roll_back(text_at(entry.request, "checkpoint"));
  }
  return become_fork();
}

Result<> Replayer::drop_checkpoint(const std::string& name) {
  DSEC_CHECK(replica_.send(replica_.to("DELETE", {"checkpoints", name})));
  checkpoints_.erase(name);
  return {};
}

// Deletions are not logged. One shows when a name is used again, or the count would pass its limit.
Result<Reply> Replayer::take_checkpoint(const LogEntry& entry) {
  const std::string name = text_at(entry.request, "name");
  auto deleted = checkpoints_.find(name);
  if (deleted == checkpoints_.end() && checkpoints_.size() >= kMostCheckpoints) {
    deleted = std::ranges::find_if(checkpoints_, [&](const auto& checkpoint) {
      return !script_.rolls_back_after(entry.index, checkpoint.second);
    });
  }
  if (deleted != checkpoints_.end()) {
    DSEC_CHECK(drop_checkpoint(std::string(deleted->first)));
  }
  checkpoints_[name] = entry.index;
  return replica_.post({"checkpoints"}, entry.request, kImagePatience);
}

Result<Reply> Replayer::roll_back(const std::string& name) {
  if (!is_vm_) {
    processes_.forget();
  }
  json::object body;
  body["checkpoint"] = name;
  return replica_.post({"rollback"}, std::move(body), kImagePatience);
}

// A rollback to this moment leaves what a fork has: the files, and no process or shell. It needs
// no room for a second sandbox.
Result<Reply> Replayer::become_fork() {
  while (!checkpoints_.empty()) {
    DSEC_CHECK(drop_checkpoint(std::string(checkpoints_.begin()->first)));
  }
  if (is_vm_) {
    return Reply();  // Its fork has all that it had.
  }
  const std::string name = unique_name();
  json::object body;
  body["name"] = name;
  DSEC_TRY(taken, replica_.post({"checkpoints"}, std::move(body), kImagePatience));
  if (taken.refusal) {
    return std::move(taken);
  }
  DSEC_TRY(reply, roll_back(name));
  DSEC_CHECK(drop_checkpoint(name));
  return std::move(reply);
}

// Reads on in the script, so the replay must be over.
Result<bool> Replayer::overlapped(const LogEntry& entry) {
  if (now_ < busy_until_) {
    return true;
  }
  while (true) {
    DSEC_TRY(later, script_.next());
    if (!later || later->time() >= entry.time() + duration_of(entry)) {
      return false;
    }
    if (treatment_of(*later) != Treatment::skip) {
      return true;
    }
  }
}

Result<std::string> Replayer::report(const LogEntry& entry, const Difference& difference) {
  std::string text =
      cat("differs at ", name_entry(entry), "\n(- logged, + replayed)\n", difference);
  DSEC_TRY(had_company, overlapped(entry));
  if (had_company) {
    text += "note: it first ran at the same time as another step; a replay runs one at a time\n";
  }
  if (processes_.any_running()) {
    text += "note: a background process was running, and its timing may have changed\n";
  }
  if (!last_doubt_.empty()) {
    text += cat("note: ", last_doubt_, '\n');
  }
  return text;
}

}  // namespace dsec::cli
