#include "node/disk_guard.h"

#include <algorithm>
#include <ranges>

namespace dsec {
namespace {

constexpr uint64_t kSlack = 256 * kMiB;
constexpr Duration kAlertTick = 50ms;
constexpr Duration kQuietTick = 250ms;
constexpr Duration kAlertFor = 5s;
constexpr Duration kThoroughEvery = 30s;

uint64_t limit_of(const Sandbox& sandbox) {
  return sandbox.record.description.shape.disk_limit_mb * kMiB;
}

}  // namespace

// A process can undo the block, by raising its own soft limit, and new empty files escape it.
DiskAction judge_disk(uint64_t bytes, uint64_t limit, const DiskUse& before, bool node_is_short) {
  if (bytes <= limit) {
    return DiskAction::allow;
  }
  const bool far_over = bytes > 2 * limit + kSlack;
  const bool undeterred =
      before.killed_at_bytes > 0 && bytes > before.killed_at_bytes + limit + kSlack;
  if (undeterred || (far_over && node_is_short)) {
    return DiskAction::stop_sandbox;
  }
  return far_over && before.blocked && bytes > before.bytes ? DiskAction::kill_processes
                                                            : DiskAction::block_writes;
}

Task<> DiskGuard::watch() {
  Deadline thorough_at = after(kThoroughEvery);
  uint64_t swept_growth = gauge_.growth();
  while (true) {
    co_await sleep_for(Clock::now() < alert_until_ ? kAlertTick : kQuietTick);
    gauge_.sample();
    if (gauge_.growth() >= swept_growth + kMiB) {
      alert_until_ = after(kAlertFor);
    }
    const bool thorough = Clock::now() >= thorough_at;
    if (thorough || Clock::now() < alert_until_) {
      swept_growth = gauge_.growth();
      sweep(thorough);
    }
    if (thorough) {
      thorough_at = after(kThoroughEvery);
    }
  }
}

// A thorough sweep catches growth that someone else's deletion hid.
void DiskGuard::sweep(bool thorough) {
  const Deadline recently = Clock::now() - kThoroughEvery;
  const auto look_at = [&](const SandboxPtr& sandbox) {
    const DiskUse& disk = sandbox->disk;
    const bool could_be_over =
        disk.bytes + (gauge_.growth() - disk.node_growth) > limit_of(*sandbox);
    const bool was_active = sandbox->requests > 0 || sandbox->last_active > recently;
    if ((could_be_over || (thorough && was_active)) &&
        !std::exchange(sandbox->being_measured, true)) {
      spawn(measure_for_sweep(sandbox));
    }
  };
  std::ranges::for_each(sandboxes_.live() | std::views::values, look_at);
  std::ranges::for_each(sandboxes_.verifiers() | std::views::values, look_at);
}

// Each has its own task, so that one slow sandbox does not switch the guard off for the rest.
Task<> DiskGuard::measure_for_sweep(SandboxPtr sandbox) {
  co_await measure(sandbox);
  sandbox->being_measured = false;
}

Task<> DiskGuard::before_work(SandboxPtr sandbox) {
  alert_until_ = after(kAlertFor);
  if (sandbox->disk.blocked) {
    co_await measure(sandbox);
  }
}

Task<> DiskGuard::measure(SandboxPtr sandbox) {
  const auto instance = sandbox->instance;
  if (!instance) {
    co_return;
  }
  const DiskUse before = sandbox->disk;
  DiskUse now = before;
  now.node_growth = gauge_.growth();
  const uint64_t limit = limit_of(*sandbox);
  const auto look = [&] {
    now.measured_at = Clock::now();
    now.cpu_us = instance->cpu_used_us();
    if (now.cpu_us == before.cpu_us) {
      return false;  // Nothing has run, so nothing has changed.
    }
    now.bytes = instance->measure_disk().value_or(0);
    return true;
  };
  if (!co_await measurers_.run(look)) {
    sandbox->disk.node_growth = now.node_growth;
    co_return;
  }

  now.last_over = sandbox->disk.last_over =
      now.bytes > limit ? Clock::now() : sandbox->disk.last_over;
  // It has been overtaken, and would punish a sandbox that has since made room.
  if (sandbox->disk.measured_at > now.measured_at || sandbox->instance != instance) {
    co_return;
  }
  const DiskAction action = judge_disk(now.bytes, limit, before, node_is_short());
  if (action == DiskAction::stop_sandbox) {
    co_await sandboxes_.stop(sandbox, StopReason::disk_limit);
    co_return;
  }
  if (action == DiskAction::kill_processes) {
    instance->kill_work();
    now.killed_at_bytes = before.killed_at_bytes > 0 ? before.killed_at_bytes : now.bytes;
  } else if (action == DiskAction::allow) {
    now.killed_at_bytes = 0;
  }
  now.blocked = action != DiskAction::allow;
  const bool was_blocked = std::exchange(sandbox->disk, now).blocked;
  if (now.blocked || was_blocked) {
    const std::string request = wire::encode(protocol::LimitWrites{now.blocked});
    co_await agents_.call<protocol::Done>(sandbox, request);
  }
}

Task<bool> DiskGuard::node_was_full(SandboxPtr sandbox, Deadline since, bool look_again) {
  if (look_again) {
    gauge_.sample();
  }
  if (!gauge_.was_full_since(since)) {
    co_return false;
  }
  co_await measure(sandbox);  // It may be the one that filled it.
  co_return sandbox->disk.last_over < since;
}

}  // namespace dsec
