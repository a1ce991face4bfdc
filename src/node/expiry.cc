#include "node/expiry.h"

#include "backend/machine.h"

namespace dsec {
namespace {

Task<> stop_quietly(Sandboxes& sandboxes, SandboxPtr sandbox, StopReason reason) {
  co_await sandboxes.stop(sandbox, reason);
}

}  // namespace

StopReason overdue(const Sandbox& sandbox, Deadline now, int64_t unix_ms) {
  const Description& description = sandbox.record.description;
  const Machine* machine = sandbox.machine();
  if ((sandbox.stack && sandbox.stack->abandoned) || (machine && machine->fate() != Fate::alive)) {
    return StopReason::crashed;
  }
  if (sandbox.changing) {
    return StopReason::none;
  }
  if (sandbox.paused()) {
    const auto ttl_ms = static_cast<int64_t>(description.paused_ttl_ms);
    const bool is_due = ttl_ms > 0 && unix_ms > sandbox.record.paused_at_ms + ttl_ms;
    return is_due ? StopReason::paused_ttl : StopReason::none;
  }
  if (description.lifetime.is_over(unix_ms)) {
    return StopReason::lifetime;
  }
  const auto ttl = std::chrono::milliseconds(description.idle_ttl_ms);
  const bool is_due = ttl > 0ms && sandbox.requests == 0 && now > sandbox.last_active + ttl;
  return is_due ? StopReason::idle_ttl : StopReason::none;
}

// A pause would wait for a transfer, while the lifetime may be changed, so a later round does it.
Task<> Expiry::pause(SandboxPtr sandbox) {
  if (sandbox->transfers == 0 && pausing_.insert(sandbox).second) {
    const auto paused = co_await pauses_.pause(sandbox, Cause::caller);
    if (paused) {
      pauses_.reclaim(sandbox);
    }
    pausing_.erase(sandbox);
  }
}

Task<> Expiry::end_overdue() {
  Sandboxes& sandboxes = pauses_.sandboxes();
  const Deadline now = Clock::now();
  const int64_t unix_ms = unix_millis();
  std::vector<SandboxPtr> due;
  for (const auto& [id, sandbox] : sandboxes.live()) {
    if (overdue(*sandbox, now, unix_ms) != StopReason::none) {
      due.push_back(sandbox);
    }
  }
  for (const SandboxPtr& sandbox : due) {
    const StopReason reason = overdue(*sandbox, now, unix_ms);
    if (reason == StopReason::lifetime && sandbox->record.description.lifetime.pauses) {
      spawn(pause(sandbox));
    } else if (reason != StopReason::none) {
      auto ending = reason == StopReason::crashed ? sandboxes.give_up(sandbox)
                                                  : stop_quietly(sandboxes, sandbox, reason);
      co_await std::move(ending);
    }
    co_await let_others_run();
  }
}

Task<Result<>> Expiry::retime(SandboxPtr sandbox, NewTimes times) {
  co_await until_settled(sandbox);
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  const Change change(sandbox);
  Record record = sandbox->record;
  Description& wanted = record.description;
  wanted.paused_ttl_ms = times.paused_ttl_ms.value_or(wanted.paused_ttl_ms);
  wanted.lifetime.pauses = times.pauses.value_or(wanted.lifetime.pauses);
  if (times.lifetime_ms) {
    wanted.lifetime.length_ms = *times.lifetime_ms;
    wanted.lifetime.start(unix_millis());
  }
  const auto write = [&] { return store_.update(record); };
  DSEC_CO_CHECK(co_await store_.run_short(write));
  sandbox->record.description.paused_ttl_ms = wanted.paused_ttl_ms;
  sandbox->record.description.lifetime = wanted.lifetime;
  co_return ok();
}

Task<> Expiry::watch() {
  const auto forget_old = [&] { return journal_.forget_some(); };
  Deadline forget_at = Clock::now();
  while (true) {
    co_await sleep_for(500ms);
    backend_.last_exhaustion();  // So that an event is dated soon after it.
    co_await end_overdue();
    // In small turns, so that commands get theirs in between.
    const Deadline yield_at = after(250ms);
    while (Clock::now() >= forget_at && Clock::now() < yield_at) {
      const auto forgotten = co_await store_.run(forget_old);
      if (forgotten.value_or(0) == 0) {
        forget_at = after(2s);
      }
    }
  }
}

}  // namespace dsec
