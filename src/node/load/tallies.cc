#include "node/load/tallies.h"

#include <algorithm>

namespace dsec {
namespace {

// Work seldom moves among more CPUs between two readings.
constexpr unsigned kWidestSpread = 8;
constexpr Duration kSettlesAfter = 1s;
constexpr Duration kSleepsAfter = 100ms;

Duration scaled(Duration time, double factor) {
  return std::chrono::duration_cast<Duration>(time * factor);
}

}  // namespace

void StallTally::add(const Reading& before, const Reading& now, double cores, bool blames_node) {
  const Duration interval = now.at - before.at;
  watched_ += interval;
  has_pressure_ = now.cpu_wait && before.cpu_wait;
  cpus_ = now.cpus;
  // With no bound from the kernel, only the loss of its last CPU counts.
  const double usable = std::min<double>(cores, has_pressure_ ? now.cpus : 1);
  const int busy_ends = (before.runnable > 0 ? 1 : 0) + (now.runnable > 0 ? 1 : 0);
  const double wanted =
      std::min<double>(before.runnable, usable) + std::min<double>(now.runnable, usable);
  busy_ += interval * busy_ends / 2;
  served_ +=
      scaled(now.cpu - before.cpu, busy_ends > 0 ? busy_ends / wanted : 1 / std::min(usable, 1.0));

  at_limit_ += scaled(now.cpu - before.cpu, 1 / std::min<double>(cores, now.cpus));

  // Its agent works for it, as when it takes a flood of output.
  const Duration own = (now.throttled - before.throttled) + (now.agent_cpu - before.agent_cpu);
  waited_ += now.cpu_wait.value_or(Duration()) - before.cpu_wait.value_or(Duration()) - own;
  has_hit_limit_ = has_hit_limit_ || now.limit_hits != before.limit_hits;
  if (blames_node && !has_hit_limit_) {
    for_memory_ += now.memory_wait - before.memory_wait;
  }
}

Duration StallTally::for_cpu() const {
  const Duration least = std::max(waited_, Duration::zero());
  const Duration most = has_pressure_ ? least * std::min(cpus_, kWidestSpread) : watched_;
  // A wait for a neighbour is no loss if its own limit would have made it wait as long.
  const Duration spare = std::max(watched_ - at_limit_, Duration::zero());
  return std::min(std::clamp(busy_ - served_, std::min(least, most), most), spare);
}

Duration StallTally::stalled(Duration wall, Duration outside_wait) const {
  // The start, before the first reading, is taken to have gone as the rest.
  const Duration unwatched =
      std::clamp<Duration>(wall - watched_, 0ms, std::min<Duration>(watched_, 50ms));
  const double share = watched_ > 0ms ? std::min(1.0 * for_cpu() / watched_, 1.0) : 0;
  const Duration cpu = for_cpu() + scaled(unwatched, share);
  // A thread that waits while another works has cost it nothing that can be known.
  const Duration idle = std::max(wall - cpu - served_, Duration::zero());
  return std::min(wall, cpu + std::min(for_memory_ + outside_wait, idle));
}

void Appetite::add(const Reading& before, const Reading& now, Duration own_time) {
  first_ = std::min(first_.value_or(before.held_bytes), now.held_bytes);
  held_ = now.held_bytes;
  const uint64_t grown = grown_bytes();
  if (grown >= mark_ + std::max(mark_ / 8, 4 * kMiB)) {
    mark_ = grown;
    grew_at_ = own_time;
  }
  steady_for_ = own_time - grew_at_;
  const Duration interval = now.at - before.at;
  const bool is_asleep = now.runnable + now.blocked == 0 && now.cpu - before.cpu < interval / 20;
  asleep_for_ = is_asleep ? asleep_for_ + interval : Duration::zero();
}

uint64_t Appetite::pending_bytes() const {
  if (steady_for_ >= kSettlesAfter || asleep_for_ >= kSleepsAfter || expected_ == 0) {
    return 0;
  }
  const uint64_t grown = grown_bytes();
  const uint64_t more = std::max(expected_ - std::min(expected_, grown), grown / 2);
  return std::min(more, limit_ - std::min(limit_, held_));
}

}  // namespace dsec
