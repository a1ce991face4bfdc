#include "node/pauses.h"

#include "backend/machine.h"
#include "backend/resources.h"

namespace dsec {
namespace {

constexpr Duration kTransferWait = 10s;
// A process that has not stopped by then is waiting in the kernel, and stops when it comes out.
constexpr Duration kFreezeWait = 2s;

bool needs_rousing(const Sandbox& sandbox) {
  return sandbox.machine() == nullptr && sandbox.instance->resources()->needs_rousing();
}

}  // namespace

// The state is stored before a pause and after a resume, so a stored "running" was never paused.
// It may still have been held for a snapshot.
void Pauses::adopt(const SandboxPtr& sandbox) {
  if (const Machine* machine = sandbox->machine()) {
    sandbox->clock_held = machine->has_agent() && !machine->is_suspended();
    post([this, sandbox] { spawn(settle(sandbox)); });
    return;
  }
  sandbox->clock_held = true;
  if (sandbox->paused()) {
    backend_.park(*sandbox->instance, true);
    std::ignore = sandbox->instance->freeze(Duration::zero());
  } else {
    sandbox->instance->thaw();
  }
  if (sandbox->paused() || sandbox->instance->has_processes()) {
    post([this, sandbox] { spawn(settle(sandbox)); });
  }
}

Task<> Pauses::settle(SandboxPtr sandbox) {
  co_await until_settled(sandbox);
  const Change change(sandbox);
  if (sandbox->machine() != nullptr && sandbox->clock_held) {
    co_await release(sandbox);
  }
  if (sandbox->paused()) {
    co_await halt(sandbox);
    reclaim(sandbox);
  } else if (sandbox->machine() != nullptr) {
    co_await go_on(sandbox);
  } else {
    co_await hold_clock(sandbox, false);
  }
}

// What a pause does. A VM stops as a whole, its clocks too.
Task<Result<>> Pauses::halt(SandboxPtr sandbox) {
  const auto instance = sandbox->instance;
  if (!instance || instance->machine() == nullptr) {
    const auto held = co_await hold(sandbox, kFreezeWait);
    co_return sandbox->still_since == kNever ? held : ok();
  }
  sandbox->still_since = std::min(sandbox->still_since, Clock::now());
  auto suspended = co_await instance->machine()->suspend();
  if (!suspended) {
    sandbox->start_moving();
    co_await sandboxes().check_alive(sandbox);
  }
  co_return sandbox->live() ? suspended : Failure(sandbox->gone());
}

Task<Result<>> Pauses::go_on(SandboxPtr sandbox) {
  if (sandbox->machine() == nullptr) {
    co_return co_await release(sandbox);
  }
  DSEC_CO_CHECK(co_await sandboxes().resume_machine(sandbox));
  sandbox->start_moving();
  co_return ok();
}

Task<Result<>> Pauses::freeze_guest(SandboxPtr sandbox, bool frozen) {
  const auto instance = sandbox->instance;
  if (!instance || !instance->machine()->has_agent()) {
    co_return ok();
  }
  if (const auto done = co_await instance->machine()->freeze_work(frozen); !done) {
    co_return Failure(co_await agents_.explain(sandbox, done.error()));
  }
  co_return ok();
}

Task<Result<>> Pauses::hold_clock(SandboxPtr sandbox, bool held) {
  sandbox->clock_held = true;
  const std::string request = wire::encode(protocol::Hold{held});
  DSEC_CO_CHECK(co_await agents_.call<protocol::Done>(sandbox, request));
  sandbox->clock_held = held;
  co_return ok();
}

Task<Result<>> Pauses::hold(SandboxPtr sandbox, Duration patience) {
  const auto instance = sandbox->instance;
  if (!instance) {
    co_return Failure(sandbox->gone());
  }
  if (const Machine* machine = instance->machine()) {
    if (machine->has_agent()) {
      DSEC_CO_CHECK(co_await go_on(sandbox));
      DSEC_CO_CHECK(co_await hold_clock(sandbox, true));
    }
    sandbox->still_since = std::min(sandbox->still_since, Clock::now());
    co_return co_await freeze_guest(sandbox, true);
  }
  // With no process and no request, the agent has no deadline to keep.
  Result<> held;
  if (sandbox->requests > 0 || instance->has_processes()) {
    held = co_await hold_clock(sandbox, true);
  }
  if (!held) {
    held.error().executed = Executed::no;
    co_return held;
  }
  sandbox->still_since = std::min(sandbox->still_since, Clock::now());
  const auto freeze = [&] { return instance->freeze(patience); };
  if (instance->freeze(Duration::zero())) {
    co_return ok();
  }
  co_return co_await freezers_.run(freeze);
}

Task<Result<>> Pauses::release(SandboxPtr sandbox) {
  if (!sandbox->instance) {
    co_return ok();
  }
  sandbox->instance->thaw();
  if (sandbox->machine() != nullptr && sandbox->clock_held) {
    DSEC_CO_CHECK(co_await freeze_guest(sandbox, false));
  }
  sandbox->start_moving();
  if (!sandbox->clock_held) {
    co_return ok();
  }
  co_return co_await hold_clock(sandbox, false);
}

Task<> Pauses::end_hold(SandboxPtr sandbox) {
  const bool is_vm = sandbox->machine() != nullptr;
  if (is_vm || !sandbox->paused()) {
    co_await release(sandbox);
  }
  if (is_vm && sandbox->paused()) {
    co_await halt(sandbox);
  }
}

Task<Result<>> Pauses::set_state(SandboxPtr sandbox, State state, Cause cause) {
  Record record = sandbox->record;
  const bool changes = std::exchange(record.state, state) != state;
  record.paused_at_ms = changes ? unix_millis() : record.paused_at_ms;
  record.paused_by = cause;
  Lifetime& lifetime = record.description.lifetime;
  // A pause by the platform must not prolong it.
  if (sandbox->paused() && sandbox->record.paused_by == Cause::caller && state == State::running &&
      lifetime.is_over(unix_millis())) {
    lifetime.start(unix_millis());
  }
  const auto write = [&]() -> Result<> {
    DSEC_CHECK(store_.update(record));
    if (changes) {
      const auto kind = state == State::paused ? trajectory::Kind::pause : trajectory::Kind::resume;
      journal_.note(*sandbox, kind, name_of(cause));
    }
    return {};
  };
  if (sandbox->live()) {
    DSEC_CO_CHECK(co_await store_.run_short(write));
  }
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  sandbox->record.state = state;
  sandbox->record.paused_at_ms = record.paused_at_ms;
  sandbox->record.paused_by = cause;
  sandbox->record.description.lifetime = lifetime;
  backend_.park(*sandbox->instance, state == State::paused);
  co_return ok();
}

Task<Result<bool>> Pauses::pause(SandboxPtr sandbox, Cause cause) {
  const Deadline latest = after(kTransferWait);
  co_await until_settled(sandbox);
  while (sandbox->transfers > 0 && sandbox->live() && !sandbox->paused()) {
    if (Clock::now() > latest) {
      co_return fail(Code::no_capacity, "sandbox ", sandbox->record.id,
                     " is in a file transfer, which a pause would break; try again");
    }
    co_await sleep_for(10ms);
    co_await until_settled(sandbox);
  }
  const Change change(sandbox);
  if (sandbox->paused()) {
    if (cause < sandbox->record.paused_by) {
      DSEC_CO_CHECK(co_await set_state(sandbox, State::paused, cause));
    }
    co_return false;
  }
  DSEC_CO_CHECK(co_await set_state(sandbox, State::paused, cause));
  if (const auto held = co_await halt(sandbox); !held) {
    co_await release(sandbox);
    co_await set_state(sandbox, State::running, cause);
    co_return Failure(held.error());
  }
  co_return true;
}

Task<Result<bool>> Pauses::resume(SandboxPtr sandbox, Cause cause, bool only) {
  co_await until_settled(sandbox);
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  if (!sandbox->paused() || (only && sandbox->record.paused_by != cause)) {
    co_return false;
  }
  const Change change(sandbox);
  // The kernel would go on taking pages from running processes.
  if (const auto reclaim = std::exchange(sandbox->reclaim, nullptr)) {
    reclaim->cancelled = true;
    if (reclaim->claimed.exchange(true)) {
      co_await reclaim->ended.wait();
    }
    reclaim->ended.set();
  }
  sandbox->record.reclaimed_bytes.reset();
  sandbox->rest.is_paged_out = true;
  prefetch(*sandbox);
  const Deadline paused_at = from_unix_millis(sandbox->record.paused_at_ms);
  auto released = co_await go_on(sandbox);
  if (released) {
    released = co_await set_state(sandbox, State::running, cause);
  }
  if (!released) {
    co_await halt(sandbox);  // As it is on record.
    released.error().executed = Executed::no;
    co_return Failure(released.error());
  }
  // Idle time stood still too, unless something has ended it meanwhile.
  const Deadline now = Clock::now();
  Deadline& active = sandbox->last_active;
  active = active <= paused_at || active > now ? active + (now - paused_at) : now;
  co_return true;
}

Task<Result<>> Pauses::wake(SandboxPtr sandbox) {
  while (sandbox->live() && (sandbox->changing || sandbox->paused() || sandbox->clock_held ||
                             needs_rousing(*sandbox))) {
    co_await until_settled(sandbox);
    if (sandbox->paused()) {
      DSEC_CO_CHECK(co_await resume(sandbox, Cause::work));
    } else if (sandbox->clock_held) {
      const Change change(sandbox);
      if (auto released = co_await release(sandbox); !released) {
        released.error().executed = Executed::no;
        co_return released;
      }
    } else if (sandbox->live() && needs_rousing(*sandbox)) {
      DSEC_CO_CHECK(co_await rouse(sandbox));
    }
  }
  prefetch(*sandbox);
  co_return ok();
}

Task<Result<>> Pauses::rouse(SandboxPtr sandbox) {
  const Change change(sandbox);
  const auto resources = sandbox->instance->resources();
  const Description& description = sandbox->record.description;
  const auto make = [&, limits = limits_of(description.shape), qos = description.qos] {
    return resources->rouse(limits, qos);
  };
  const auto roused = co_await freezers_.run(make);
  if (!roused) {
    co_await sandboxes().check_alive(sandbox);
  }
  if (!roused && sandbox->live()) {
    co_return fail(Code::no_capacity, "the sandbox could not be woken: ", roused.error().message,
                   "; try again");
  }
  co_return ok();
}

void Pauses::prefetch(const Sandbox& sandbox) {
  auto resources = sandbox.instance ? sandbox.instance->resources() : nullptr;
  if (resources && resources->can_prefetch()) {
    prefetchers_.submit([resources = std::move(resources)] { resources->prefetch(); });
  }
}

void Pauses::reclaim(const SandboxPtr& sandbox) {
  if (sandbox->paused() && sandbox->still_since != kNever && !sandbox->reclaim) {
    sandbox->reclaim = std::make_shared<Reclaim>();
    spawn(take_memory(sandbox, sandbox->reclaim));
  }
}

Task<> Pauses::take_memory(SandboxPtr sandbox, std::shared_ptr<Reclaim> reclaim) {
  const auto instance = sandbox->instance;
  const auto take = [&] {
    return reclaim->claimed.exchange(true) ? 0 : instance->reclaim(reclaim->cancelled);
  };
  const uint64_t bytes = co_await reclaimers_.run(take);
  if (sandbox->reclaim == reclaim) {
    sandbox->record.reclaimed_bytes = bytes;
  }
  reclaim->ended.set();
}

Task<std::optional<uint64_t>> Pauses::until_reclaimed(SandboxPtr sandbox, Deadline deadline) {
  if (const auto reclaim = sandbox->reclaim) {
    co_await reclaim->ended.wait(deadline);
  }
  co_return sandbox->record.reclaimed_bytes;
}

}  // namespace dsec
