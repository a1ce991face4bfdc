#include "node/load/governor.h"

#include <algorithm>
#include <ranges>

namespace dsec {
namespace {

constexpr Duration kThrashingPatience = 3s;

}  // namespace

uint64_t Governor::Weighed::excess_bytes() const {
  const uint64_t request = sandbox->record.description.shape.memory_request_mb * kMiB;
  return footprint.private_bytes - std::min(footprint.private_bytes, request);
}

Task<> Governor::watch() {
  Deadline exhausted_at = backend_.last_exhaustion().memory;
  Deadline critical_since = kNever;
  for (Duration rest = 100ms;;) {
    co_await sleep_for(rest);
    const MemoryGauge memory = backend_.memory();
    const Pressure pressure = pressure_of(memory);
    rest = memory.free_bytes > 4 * kGiB && pressure == Pressure::none ? 500ms : 50ms;
    // Before that, the kernel is already dropping caches that are in use.
    if (pressure >= Pressure::reclaiming) {
      meters_.short_of_memory_until = after(10s);
    }
    if (pressure >= Pressure::reclaiming ||
        memory.free_bytes < std::min(memory.capacity_bytes / 2, kGiB)) {
      co_await expose_the_greedy();
    }
    if (const Deadline last = backend_.last_exhaustion().memory; last > exhausted_at) {
      exhausted_at = last;
      co_await sleep_for(100ms);  // The event comes before the kill.
      co_await find_the_wounded();
    }
    co_await evict_the_wounded();
    critical_since =
        pressure == Pressure::critical ? std::min(critical_since, Clock::now()) : kNever;
    const bool is_stuck =
        memory.stalled_share >= 0.2 || exhausted_at > Clock::now() - kThrashingPatience;
    if (is_stuck && critical_since < Clock::now() - kThrashingPatience) {
      co_await evict_the_largest();
      critical_since = kNever;
    }
  }
}

Task<std::vector<Governor::Weighed>> Governor::weigh(bool only_with_requests) {
  std::vector<Weighed> all;
  std::vector<std::shared_ptr<const Instance>> instances;
  const auto add = [&](const SandboxPtr& sandbox) {
    if (!sandbox->live() ||
        (only_with_requests && sandbox->record.description.shape.memory_request_mb == 0)) {
      return;
    }
    if (auto resources = sandbox->instance->resources()) {
      all.push_back({sandbox, std::move(resources)});
      instances.push_back(sandbox->instance);
    }
  };
  std::ranges::for_each(sandboxes_.live() | std::views::values, add);
  std::ranges::for_each(sandboxes_.verifiers() | std::views::values, add);
  const auto read = [&] {
    for (size_t index = 0; index < all.size(); ++index) {
      all[index].footprint = all[index].resources->footprint();
      all[index].has_hit_limit =
          all[index].footprint.oom_kills > 0 && instances[index]->has_hit_memory_limit();
    }
    return true;
  };
  if (!all.empty()) {
    co_await workers_.run(read);
  }
  co_return all;
}

// A request shields a sandbox from the kernel only while it keeps within it.
Task<> Governor::expose_the_greedy() {
  const Deadline began = Clock::now();
  for (const Weighed& one : co_await weigh(true)) {
    const bool is_over = one.excess_bytes() > 0;
    // Its new processes are shielded again.
    if (std::exchange(one.sandbox->rest.is_exposed, is_over) || is_over) {
      const auto expose = [&] {
        one.resources->expose(is_over);
        return true;
      };
      co_await workers_.run(expose);
    }
  }
  co_await sleep_for(Clock::now() - began);
}

// A command that loses a process is told so. Between commands, the loss of a shell or a service
// would show only as the failure of a later one.
Task<> Governor::find_the_wounded() {
  for (const Weighed& one : co_await weigh(false)) {
    if (one.footprint.oom_kills > one.sandbox->rest.oom_kills && !one.has_hit_limit) {
      wounded_[one.sandbox] = one.footprint.oom_kills;
    }
  }
}

Task<> Governor::evict_the_wounded() {
  for (const auto& [sandbox, kills] : std::exchange(wounded_, {})) {
    if (sandbox->commands > 0) {
      wounded_[sandbox] = kills;
    } else if (kills > sandbox->rest.oom_kills) {
      co_await evict(sandbox);
    }
  }
}

// The kernel kills only when it can drop nothing more, and cannot free files in memory.
Task<> Governor::evict_the_largest() {
  constexpr uint64_t kLeastWorthIt = 16 * kMiB;
  const std::vector<Weighed> all = co_await weigh(false);
  const auto largest = std::ranges::max_element(all, {}, &Weighed::excess_bytes);
  if (largest != all.end() && largest->excess_bytes() >= kLeastWorthIt) {
    co_await evict(largest->sandbox);
  }
}

Task<> Governor::evict(SandboxPtr sandbox) {
  evictions_ += sandbox->live() ? 1 : 0;
  co_await sandboxes_.stop(sandbox, StopReason::evicted);
}

}  // namespace dsec
