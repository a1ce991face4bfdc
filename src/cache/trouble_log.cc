#include "cache/trouble_log.h"

#include <algorithm>
#include <ranges>

namespace dsec::cache {
namespace {

constexpr Duration kSpellLength = 100ms;
constexpr size_t kMostSpells = 8192;

}  // namespace

// A sandbox cannot name a cgroup, and agents, which share one, may be reading for anyone.
std::string sandbox_in(std::string_view cgroups) {
  constexpr std::string_view kParent = "/sandboxes/";
  for (std::string_view line : split(cgroups, '\n')) {
    const size_t parent = line.rfind(kParent);
    if (line.starts_with("0::") && parent != std::string_view::npos) {
      line.remove_prefix(parent + kParent.size());
      const std::string_view name = line.substr(0, line.find('/'));
      return std::string(name == "agents" ? "" : name);
    }
  }
  return {};
}

TroubleLog::TroubleLog(Pulse& pulse) : pulse_(pulse), unknown_until_(time_at(pulse.last_failure)) {}

void TroubleLog::begin_wait(LayerId layer, Deadline began) {
  const std::lock_guard lock(mutex_);
  Waits& waits = waits_[layer];
  if (waits.waiting.empty()) {
    waits.counted_until = std::max(waits.counted_until, began);
  }
  waits.waiting.insert(began);
  ++waiting_;
  pulse_.last_wait = Pulse::kNow;
}

void TroubleLog::end_wait(LayerId layer, Deadline began, Deadline now) {
  const std::lock_guard lock(mutex_);
  Waits& waits = waits_[layer];
  waits.waiting.erase(waits.waiting.find(began));
  now = std::max(now, waits.counted_until);
  const Spell spell{waits.counted_until, now, now - waits.counted_until, now - began};
  waits.counted_until = now;
  const auto join = [](Spell& earlier, const Spell& later) {
    earlier = {earlier.began, later.ended, earlier.waited + later.waited,
               std::max(earlier.longest, later.longest)};
  };
  auto& spells = waits.spells;
  if (!spells.empty() && now < spells.back().began + kSpellLength) {
    join(spells.back(), spell);
  } else {
    spells.push_back(spell);
  }
  if (spells.size() > kMostSpells) {
    join(spells[0], spells[1]);
    spells.erase(spells.begin() + 1);
  }
  if (--waiting_ == 0) {
    pulse_.last_wait = ticks(now);
  }
}

void TroubleLog::note_failure(LayerId layer, const std::string& reader, std::string why,
                              Deadline now) {
  const std::lock_guard lock(mutex_);
  Fault& fault = reader.empty() ? by_layer_[layer] : by_reader_[reader];
  fault = {std::max(fault.at, now), std::move(why)};
  pulse_.last_failure = std::max(pulse_.last_failure.load(), ticks(now));
}

void TroubleLog::add_waits(const Waits& waits, Deadline since, Deadline now, Trouble& trouble) {
  const auto add = [&](const Spell& spell) {
    const Duration overlap = std::max(spell.ended - since, Duration());
    trouble.waited_ns += std::min(spell.waited, overlap) / 1ns;
    trouble.longest_ns =
        std::max<uint64_t>(trouble.longest_ns, std::min(spell.longest, overlap) / 1ns);
  };
  if (!waits.waiting.empty() && now > waits.counted_until) {
    add({waits.counted_until, now, now - waits.counted_until, now - *waits.waiting.begin()});
  }
  for (const Spell& spell : waits.spells | std::views::reverse) {
    if (spell.ended <= since) {
      break;
    }
    add(spell);
  }
}

Trouble TroubleLog::answer(const Ask& ask, Deadline now) {
  const Deadline since = time_at(ask.since);
  Trouble trouble;
  if (unknown_until_ > since) {
    trouble.failure = "the node's cache process crashed";
  }
  const std::lock_guard lock(mutex_);
  for (const LayerId layer : ask.layers) {
    if (const auto found = waits_.find(layer); found != waits_.end()) {
      add_waits(found->second, since, now, trouble);
    }
    if (const auto found = by_layer_.find(layer);
        found != by_layer_.end() && found->second.at >= since) {
      trouble.failure = found->second.why;
    }
  }
  if (const auto found = by_reader_.find(ask.reader); found != by_reader_.end()) {
    Fault& fault = found->second;
    if (fault.at >= since || (ask.earlier_too && !fault.told)) {
      trouble.failure = fault.why;
      fault.told = true;
    }
  }
  // Layers may have waited at the same time.
  trouble.waited_ns =
      std::min<uint64_t>(trouble.waited_ns, std::max(now - since, Duration()) / 1ns);
  return trouble;
}

void TroubleLog::forget_before(Deadline time) {
  const std::lock_guard lock(mutex_);
  const auto is_old = [&](const auto& entry) { return entry.second.at < time; };
  std::erase_if(by_layer_, is_old);
  std::erase_if(by_reader_, is_old);
  std::erase_if(waits_, [&](const auto& entry) {
    return entry.second.waiting.empty() && entry.second.counted_until < time;
  });
}

}  // namespace dsec::cache
