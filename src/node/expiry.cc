#include "node/expiry.h"

#include "backend/machine.h"

namespace dsec {
namespace {

Task<> stop_quietly(Sandboxes& sandboxes, SandboxPtr sandbox, StopReason reason) {
  co_await sandboxes.stop(sandbox, reason);
}

Task<> stop_overdue(Sandboxes& sandboxes) {
  const Deadline now = Clock::now();
  const int64_t unix_ms = unix_millis();
  std::vector<SandboxPtr> due;
  for (const auto& [id, sandbox] : sandboxes.live()) {
    if (overdue(*sandbox, now, unix_ms) != StopReason::none) {
      due.push_back(sandbox);
    }
  }
  for (const SandboxPtr& sandbox : due) {
    if (const StopReason reason = overdue(*sandbox, now, unix_ms); reason != StopReason::none) {
      auto ending = reason == StopReason::crashed ? sandboxes.give_up(sandbox)
                                                  : stop_quietly(sandboxes, sandbox, reason);
      co_await std::move(ending);
      co_await let_others_run();
    }
  }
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
  const auto ttl = std::chrono::milliseconds(description.idle_ttl_ms);
  const bool is_due = ttl > 0ms && sandbox.requests == 0 && now > sandbox.last_active + ttl;
  return is_due ? StopReason::idle_ttl : StopReason::none;
}

Task<> expire(Sandboxes& sandboxes, StateStore& store, Journal& journal, Backend& backend) {
  const auto forget_old = [&] { return journal.forget_some(); };
  Deadline forget_at = Clock::now();
  while (true) {
    co_await sleep_for(500ms);
    backend.last_exhaustion();  // So that an event is dated soon after it.
    co_await stop_overdue(sandboxes);
    // In small turns, so that commands get theirs in between.
    const Deadline yield_at = after(250ms);
    while (Clock::now() >= forget_at && Clock::now() < yield_at) {
      const auto forgotten = co_await store.run(forget_old);
      if (forgotten.value_or(0) == 0) {
        forget_at = after(2s);
      }
    }
  }
}

}  // namespace dsec
