#include "node/load/idlers.h"

#include <algorithm>

#include "async/lanes.h"
#include "backend/resources.h"

namespace dsec {
namespace {

constexpr Duration kIdleUnderPressure = 1s;
// What stays after the first try is mostly pages that are still being written to disk.
constexpr unsigned kMostTries = 4;

}  // namespace

bool Idlers::is_due(const Sandbox& sandbox, Pressure pressure, Deadline now) const {
  if (!sandbox.live() || sandbox.requests > 0 || sandbox.changing) {
    return false;
  }
  const Duration idle = now - sandbox.last_active;
  if (sandbox.machine() != nullptr) {
    // A guest takes care of the rest itself. One on a private network may be serving another.
    return pressure >= Pressure::paging && idle >= kIdleUnderPressure && !sandbox.paused() &&
           sandbox.record.description.network.private_network.empty() &&
           now >= sandbox.rest.next_look &&
           !pauses_.sandboxes().verifiers().contains(sandbox.record.id);
  }
  const bool is_long = (policy_.idle_s > 0 && idle >= from_seconds(policy_.idle_s)) ||
                       (pressure >= Pressure::reclaiming && idle >= kIdleUnderPressure);
  return is_long && (sandbox.rest.looked_at < sandbox.last_active || now >= sandbox.rest.next_look);
}

bool Idlers::should_give_way(Deadline since) const {
  return meters_.last_start() > since - 1s && pressure_of(backend_.memory()) == Pressure::none;
}

Task<> Idlers::watch() {
  while (true) {
    co_await sleep_for(500ms);
    const Pressure pressure = pressure_of(backend_.memory());
    const Deadline now = Clock::now();
    std::vector<SandboxPtr> due;
    for (const auto& [id, sandbox] : pauses_.sandboxes().live()) {
      if (is_due(*sandbox, pressure, now)) {
        due.push_back(sandbox);
      }
    }
    std::ranges::sort(due, {}, [](const SandboxPtr& sandbox) { return sandbox->last_active; });
    const std::function<Task<>(size_t)> visit = [&](size_t index) -> Task<> {
      const Pressure present = pressure_of(backend_.memory());
      if (is_due(*due[index], present, Clock::now())) {
        auto taking =
            due[index]->machine() != nullptr ? page_out(due[index]) : doze(due[index], present);
        const Deadline began = Clock::now();
        co_await std::move(taking);
        // A reclaim goes over every superblock's shrinker. Among thousands of sandboxes, that would
        // take half of a small node from its commands.
        if (should_give_way(began)) {
          co_await sleep_for(std::min<Duration>(9 * (Clock::now() - began), 250ms));
        }
      }
    };
    co_await in_lanes(due.size(), lanes_, visit);
  }
}

// To free a memory cgroup, the kernel visits every superblock, under a lock that each create needs.
// So while there is work, this takes only a tenth of that lock's time.
Task<> Idlers::shed_in_turn() {
  constexpr Duration kCostForEachLive = 1700ns;
  co_await let_others_run();
  while (!emptied_.empty()) {
    const SandboxPtr sandbox = emptied_.extract(emptied_.begin()).mapped().lock();
    if (!sandbox || !sandbox->live() || sandbox->requests > 0 ||
        sandbox->rest.looked_at < sandbox->last_active) {
      continue;
    }
    if (sandbox->changing) {
      sandbox->rest.next_look = after(1s);
      continue;
    }
    const Deadline began = Clock::now();
    co_await shed(sandbox);
    const bool can_wait = should_give_way(began);
    const Duration cost = kCostForEachLive * std::ssize(pauses_.sandboxes().live());
    co_await sleep_for(std::max<Duration>(began + cost * (can_wait ? 10 : 1) - Clock::now(), 0ms));
  }
  is_shedding_ = false;
}

Task<> Idlers::shed(SandboxPtr sandbox) {
  const Change change(sandbox);
  const auto remove = [resources = sandbox->instance->resources()] { return resources->shed(); };
  if (co_await workers_.run(remove)) {
    sandbox->rest.oom_kills = 0;
  }
}

Task<> Idlers::page_out(SandboxPtr sandbox) {
  Rest& rest = sandbox->rest;
  const auto resources = sandbox->instance->resources();
  const auto cpu_us = static_cast<uint64_t>(resources ? resources->read(false).cpu / 1us : 0);
  const auto since_us = static_cast<uint64_t>((Clock::now() - rest.looked_at) / 1us);
  const bool is_at_work =
      rest.looked_at < Clock::now() - 5s || cpu_us - rest.cpu_us > since_us / 10;
  rest.cpu_us = cpu_us;
  rest.looked_at = Clock::now();
  rest.next_look = after(is_at_work ? 1s : 10s);
  if (is_at_work) {
    co_return;
  }
  if (const auto paused = co_await pauses_.pause(sandbox, Cause::pressure); paused) {
    pauses_.reclaim(sandbox);
  }
}

// A background process that is at work would only read its pages back.
Task<> Idlers::doze(SandboxPtr sandbox, Pressure pressure) {
  const Change change(sandbox);
  const auto instance = sandbox->instance;
  const auto resources = instance->resources();
  Rest& rest = sandbox->rest;
  rest.tries = rest.looked_at < sandbox->last_active ? 0 : rest.tries;
  rest.cancelled = false;
  const uint64_t earlier_us = rest.cpu_us;
  const auto since_us = static_cast<uint64_t>((Clock::now() - rest.looked_at) / 1us);
  uint64_t cpu_us = 0;
  bool is_at_work = false;
  bool has_processes = false;
  bool is_empty = false;
  uint64_t cache_bytes = 0;
  const auto take = [&] {
    has_processes = instance->has_processes();
    cpu_us = instance->cpu_used_us();
    is_at_work = has_processes && pressure < Pressure::paging &&
                 (rest.tries == 0 || cpu_us - earlier_us > since_us / 100);
    const bool is_unchanged = has_processes && rest.tries > kMostTries && cpu_us == earlier_us;
    if (!is_at_work && !is_unchanged) {
      cache_bytes = resources->footprint().cache_bytes;
      is_empty = resources->doze(rest.cancelled);
    }
    return true;
  };
  co_await workers_.run(take);

  if (cache_bytes > 4 * kMiB) {
    meters_.short_of_memory_until = after(10s);  // Others may have been using its pages of layers.
  }
  rest.cpu_us = cpu_us;
  rest.looked_at = Clock::now();
  rest.is_paged_out = rest.is_paged_out || !is_at_work;
  if (is_empty) {
    emptied_[sandbox->record.serial] = sandbox;
    if (!std::exchange(is_shedding_, true)) {
      spawn(shed_in_turn());
    }
  }
  const bool is_hurried = pressure >= Pressure::reclaiming || policy_.idle_s == 0;
  const Duration step = is_hurried ? kIdleUnderPressure : from_seconds(policy_.idle_s / 4);
  rest.next_look = after(step * (1U << std::min(rest.tries, kMostTries + 1)));
  if (is_empty || (++rest.tries > kMostTries && !has_processes)) {
    rest.next_look = kNever;
  }
}

}  // namespace dsec
