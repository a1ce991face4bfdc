#include "cache/trouble_log.h"

#include "os/file.h"

namespace dsec::cache {
namespace {

// What a working store does at the least. It answers within this time,
constexpr Duration kLatency = 100ms;
// or else keeps the node's link busy at this rate,
constexpr uint64_t kBytesPerMicrosecond = 10;
// and even then, takes no longer than this over one fetch.
constexpr Duration kLongestFetch = 3s;

// Of a read that no sandbox can be named for.
constexpr Duration kStuck = 500ms;

}  // namespace

// A sandbox cannot name a cgroup, and agents, which share one, may be reading for anyone.
// What follows a dash tells apart the containers that one VM has had.
std::string sandbox_in(std::string_view cgroups) {
  constexpr std::string_view kParent = "/sandboxes/";
  for (std::string_view line : split(cgroups, '\n')) {
    const size_t parent = line.rfind(kParent);
    if (line.starts_with("0::") && parent != std::string_view::npos) {
      line.remove_prefix(parent + kParent.size());
      const std::string_view name = line.substr(0, line.find_first_of("/-"));
      return std::string(name == "agents" ? "" : name);
    }
  }
  return {};
}

Reader reader_with(uint32_t pid) {
  const auto cgroups = pid != 0 ? read_file(AT_FDCWD, cat("/proc/", pid, "/cgroup")) : "";
  const bool ended =
      !cgroups && (cgroups.error().os_error == ENOENT || cgroups.error().os_error == ESRCH);
  return {pid, sandbox_in(cgroups.value_or("")), ended};
}

TroubleLog::TroubleLog(Pulse& pulse, IsAlive is_alive)
    : pulse_(pulse), is_alive_(std::move(is_alive)), unknown_until_(time_at(pulse.last_failure)) {}

TroubleLog::WaitPlace TroubleLog::begin_wait(LayerId layer, Reader reader, Deadline now) {
  const std::lock_guard lock(mutex_);
  pulse_.last_wait = Pulse::kNow;
  return waits_.insert(waits_.end(), {layer, std::move(reader), now, received_});
}

void TroubleLog::note_fetch(WaitPlace wait, bool failed, Deadline now) {
  const std::lock_guard lock(mutex_);
  wait->fetch_began = std::min(wait->fetch_began, now);
  wait->fetch_failed = wait->fetch_failed || failed;
}

void TroubleLog::note_received(uint64_t bytes, Deadline now) {
  const std::lock_guard lock(mutex_);
  received_ += bytes;
  last_received_ = now;
}

Duration TroubleLog::lateness(const Wait& wait, Deadline now) const {
  const std::chrono::microseconds busy((received_ - wait.received_before) / kBytesPerMicrosecond);
  const Duration in_fetch = now - std::min(wait.fetch_began, now);
  const Duration in_silence = now - std::max(wait.began, last_received_);
  return std::max({Duration(), now - wait.began - kLatency - busy,
                   in_fetch - (wait.fetch_failed ? kLatency : kLongestFetch),
                   in_silence - kLongestFetch});
}

void TroubleLog::record(Fault& fault, std::string why, Deadline now) {
  fault = {std::max(fault.at, now), std::move(why)};
  pulse_.last_failure = std::max(pulse_.last_failure.load(), ticks(now));
}

// Its own timeout has killed it, and whatever ran it may go on to exit with 0.
void TroubleLog::check_abandoned(Wait& wait, Deadline now) {
  if (wait.was_kept_waiting && !wait.reader.has_ended && !is_alive_(wait.reader.pid)) {
    wait.reader.has_ended = true;
    record(by_reader_[wait.reader.sandbox], "a process was ended while it waited for the store",
           now);
  }
}

Duration TroubleLog::review(WaitPlace wait, Deadline now) {
  const std::lock_guard lock(mutex_);
  const Duration late = lateness(*wait, now);
  if (late > 0s && !wait->reader.sandbox.empty() && !wait->reader.has_ended) {
    if (!wait->was_kept_waiting) {
      wait->was_kept_waiting = is_alive_(wait->reader.pid);
      wait->reader.has_ended = !wait->was_kept_waiting;
    }
    check_abandoned(*wait, now);
  }
  if (late > 0s && waits_.size() + 1024 >= kMostReads) {
    last_crowded_ = now;
  }
  return late;
}

void TroubleLog::end_wait(WaitPlace wait, Deadline now) {
  const std::lock_guard lock(mutex_);
  check_abandoned(*wait, now);
  if (const Duration late = lateness(*wait, now); late > 0s) {
    late_[wait->layer].add(now - late, now);
  }
  if (!wait->reader.sandbox.empty()) {
    waited_[wait->reader.sandbox].add(wait->began, now);
  }
  waits_.erase(wait);
  if (waits_.empty()) {
    pulse_.last_wait = ticks(now);
  }
}

// A process that has ended sees no error, and others that want the same pages read them anew.
void TroubleLog::note_failure(LayerId layer, const Reader& reader, std::string why, Deadline now) {
  const std::lock_guard lock(mutex_);
  if (!reader.has_ended) {
    record(reader.sandbox.empty() ? by_layer_[layer] : by_reader_[reader.sandbox], std::move(why),
           now);
  }
}

std::string TroubleLog::failure_for(const Ask& ask) {
  const Deadline since = time_at(ask.since);
  const Deadline earliest = ask.unasked_since != 0 ? time_at(ask.unasked_since) : since;
  if (const auto found = by_reader_.find(ask.reader); found != by_reader_.end()) {
    Fault& fault = found->second;
    if (fault.at >= since || (fault.at >= earliest && !fault.told)) {
      fault.told = fault.told || ask.unasked_since != 0;
      return fault.why;
    }
  }
  for (const LayerId layer : ask.layers) {
    if (const auto found = by_layer_.find(layer);
        found != by_layer_.end() && found->second.at >= earliest) {
      return found->second.why;
    }
  }
  if (last_crowded_ >= since) {
    return "so many reads waited for the store that all others had to";
  }
  return unknown_until_ > earliest ? "the node's cache process crashed" : "";
}

Trouble TroubleLog::answer(const Ask& ask, Deadline now) {
  const Deadline since = time_at(ask.since);
  const std::lock_guard lock(mutex_);
  std::map<LayerId, Deadline> late_from;
  for (const LayerId layer : ask.layers) {
    late_from[layer] = kNever;
  }
  Deadline waiting_from = kNever;
  bool stuck = false;
  for (Wait& wait : waits_) {
    const auto from = late_from.find(wait.layer);
    if (from == late_from.end()) {
      continue;
    }
    const Duration late = lateness(wait, now);
    from->second = std::min(from->second, now - late);
    if (wait.reader.sandbox.empty()) {
      stuck = stuck || (!wait.reader.has_ended && wait.began >= since && late >= kStuck);
    } else if (wait.reader.sandbox == ask.reader) {
      waiting_from = std::min(waiting_from, wait.began);
      check_abandoned(wait, now);
    }
  }

  Trouble trouble{failure_for(ask)};
  if (trouble.failure.empty() && stuck) {
    trouble.failure = "a read that may have been this sandbox's is still waiting for the store";
  }
  const auto extent = [&](const auto& timelines, const auto& key, Deadline ongoing) {
    const auto found = timelines.find(key);
    return found != timelines.end() ? found->second.within(since, ongoing, now)
                                    : Timeline().within(since, ongoing, now);
  };
  Timeline::Extent late;
  for (const auto& [layer, from] : late_from) {
    const Timeline::Extent more = extent(late_, layer, from);
    late = {late.total + more.total, std::max(late.longest, more.longest)};
  }
  trouble.late_ns = std::min(late.total, std::max(now - since, Duration())) / 1ns;
  trouble.longest_late_ns = late.longest / 1ns;
  trouble.waited_ns = extent(waited_, ask.reader, waiting_from).total / 1ns;
  return trouble;
}

void TroubleLog::forget_before(Deadline time) {
  const std::lock_guard lock(mutex_);
  const auto is_old = [&](const auto& entry) { return entry.second.at < time; };
  std::erase_if(by_layer_, is_old);
  std::erase_if(by_reader_, is_old);
  std::erase_if(late_, [&](const auto& entry) { return entry.second.last() < time; });
  // Sandboxes come and go by the thousand, so these go much sooner.
  const Deadline recent = std::max(time, Clock::now() - 1h);
  std::erase_if(waited_, [&](const auto& entry) { return entry.second.last() < recent; });
}

}  // namespace dsec::cache
