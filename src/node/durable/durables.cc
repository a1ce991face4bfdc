#include "node/durable/durables.h"

#include "base/log.h"
#include "node/durable/restorer.h"

namespace dsec {
namespace {

constexpr Duration kStorePatience = 10min;
constexpr Duration kLeasePatience = 30s;
constexpr Duration kQuietPatience = 5s;

Shipping& shipping_of(Sandbox& sandbox) {
  if (!sandbox.shipping) {
    sandbox.shipping = std::make_shared<Shipping>();
  }
  return *sandbox.shipping;
}

bool is_container(const Sandbox& sandbox) { return sandbox.live() && sandbox.machine() == nullptr; }

void set_point(Sandbox& sandbox, uint64_t index, const StackPtr& stack, bool had_processes) {
  Shipping& shipping = *sandbox.shipping;
  shipping.point = {index, shipped_layers(*stack), sandbox.record.description.network.rules,
                    had_processes};
  shipping.point_stack = stack;
  shipping.worked = {};
  shipping.needs_point = false;
}

}  // namespace

Durables::Durables(DurableParts parts, Ownership& ownership, Duration checkpoint_every)
    : parts_(parts), ownership_(ownership), checkpoint_every_(checkpoint_every), shipper_(parts) {
  parts_.sandboxes.make_durable_with(*this);
  parts_.steps.keep_with(*this);
}

// Running a rollout's steps again may outlast the request, and a retry then joins it.
Task<Result<Created>> Durables::establish(const CreateRequest& request) {
  const std::string name = rollout_name(request.job, request.key);
  const bool joins = establishing_.contains(name);
  const auto establishment =
      joins ? establishing_[name] : establishing_[name] = std::make_shared<Establishment>();
  if (!joins) {
    spawn(run_establishment(request, establishment));
  }
  if (!co_await establishment->ended.wait(after(request.wait + 20s))) {
    co_return fail(Code::no_capacity, "the rollout's steps are being run again on node ",
                   parts_.node_name, "; try again");
  }
  const Result<Created>& result = establishment->result;
  if (joins && result) {
    DSEC_CO_CHECK(request.only_resumes
                      ? ok()
                      : check_same_sandbox(result->sandbox->record, request.description));
    co_return Created{result->sandbox, true};
  }
  co_return result;
}

Task<> Durables::run_establishment(CreateRequest request,
                                   std::shared_ptr<Establishment> establishment) {
  const std::string name = rollout_name(request.job, request.key);
  if (const auto taken = co_await ownership_.take(name); !taken) {
    establishment->result = Failure(taken.error());
  } else {
    establishment->result = co_await start_or_restore(request, name);
    if (!establishment->result || !establishment->result->sandbox->live()) {
      co_await ownership_.release(name);
    }
  }
  establishing_.erase(name);
  establishment->ended.set();
}

Task<Result<Created>> Durables::start_or_restore(const CreateRequest& request,
                                                 const std::string& name) {
  const auto read = [&] { return Archive(parts_.images.objects(), name).last(); };
  DSEC_CO_TRY(last, co_await shipper_.workers().run(read));
  Created created{nullptr, last.has_value()};
  if (last) {
    const bool stays_paused = request.only_resumes && last->segment.estate.is_paused;
    const Cause paused_by = last->segment.estate.paused_by;
    Restorer restorer(parts_, shipper_.workers(), request, std::move(*last));
    DSEC_CO_TRY(restored,
                co_await parts_.sandboxes.unless_called_off(request.job, restorer.restore()));
    if (stays_paused) {
      co_await parts_.pauses.pause(restored, paused_by);
    }
    const Recovery& recovery = restored->record.description.recovery;
    log_info("sandbox ", restored->record.id, " goes on from ", recovery.from_id, " of node ",
             recovery.from_node, ": ", recovery.steps_rerun, " steps ran again, with ",
             recovery.differences.size(), " differences");
    created.sandbox = restored;
  } else if (request.only_resumes) {
    co_return fail(Code::not_found, "the store has no such rollout");
  } else {
    const auto free_key = [&] { return parts_.store.free_key(request.job, request.key); };
    DSEC_CO_CHECK(co_await parts_.store.run_short(free_key));
    const Abandoned never = [] { return false; };
    DSEC_CO_TRY(started, co_await parts_.sandboxes.start(request, never));
    Shipping::Cursor& cursor = shipping_of(*started).cursor.emplace(Shipping::Cursor{});
    cursor.estate.point.rules = request.description.network.rules;
    created.sandbox = started;
  }
  if (created.sandbox->live()) {
    co_await shipper_.ship(created.sandbox, 0s);  // If this fails, its first step tries again.
  }
  co_return created;
}

void Durables::stopped(const SandboxPtr& sandbox) {
  if (!sandbox->record.was_cut_off()) {
    shipping_of(*sandbox).point_stack.reset();
    spawn(wind_up(sandbox));
  }
}

// If either fails, another node would bring the rollout back to life, and the sweep clears up.
Task<> Durables::wind_up(SandboxPtr sandbox) {
  const std::string name = rollout_name(sandbox->record.job, sandbox->record.key);
  co_await shipper_.ship(sandbox, kStorePatience);
  co_await parts_.findings.settle(sandbox);  // The last look at its files may take a while.
  co_await shipper_.ship(sandbox, kStorePatience);
  for (const Deadline deadline = after(kStorePatience); Clock::now() < deadline;) {
    if (const auto released = co_await ownership_.release(name)) {
      break;
    }
    co_await sleep_for(5s);
  }
}

Task<Result<>> Durables::ship(SandboxPtr sandbox) {
  if (sandbox->record.was_cut_off()) {
    co_return Failure(sandbox->gone());
  }
  if (!sandbox->live() && !sandbox->shipping) {
    co_return ok();  // It has come from the database, and nothing more is added to its log.
  }
  shipping_of(*sandbox);
  co_return co_await shipper_.ship(sandbox, kStorePatience);
}

Task<Result<>> Durables::until_owned(SandboxPtr sandbox) {
  for (const Deadline deadline = after(kLeasePatience);
       sandbox->live() && !ownership_.is_leased();) {
    if (Clock::now() >= deadline) {
      co_return fail(Code::node_unavailable, "node ", parts_.node_name,
                     " cannot renew its lease in etcd, so its durable ",
                     "rollouts take no new steps; try again");
    }
    co_await sleep_for(50ms);
  }
  co_return ok();
}

Task<Result<StepResult>> Durables::see_through(SandboxPtr sandbox, const StepRequest& request,
                                               const Work& work) {
  while (sandbox->live() && shipping_of(*sandbox).is_leaving && sandbox->shipping->steps == 0) {
    co_await sleep_for(20ms);
  }
  // Its log may have answers that the store lacks, and that the rollout has gone on without.
  if (sandbox->record.was_cut_off()) {
    co_return Failure(sandbox->gone());
  }
  if (!sandbox->shipping) {
    co_return co_await work();
  }
  Shipping& shipping = *sandbox->shipping;
  const uint64_t overlaps = shipping.overlaps;
  shipping.overlaps += shipping.steps++ > 0 ? 1 : 0;
  const ScopeExit leave([&] { --shipping.steps; });
  const Deadline began = Clock::now();
  auto result = co_await work();
  if (!result && traits(result.error().code).platform_fault &&
      result.error().executed == Executed::no) {
    co_return result;
  }
  if (result && !result->from_log && sandbox->live()) {
    shipping.worked +=
        request.kind == trajectory::Kind::command ? Clock::now() - began : Duration();
    const bool had_need = shipping.needs_point;
    note_step(*sandbox, request, *result, shipping.overlaps == overlaps);
    const bool is_due = checkpoint_every_ > 0s && shipping.worked >= checkpoint_every_ &&
                        is_container(*sandbox) && !sandbox->instance->has_processes();
    if (shipping.needs_point || is_due) {
      co_await take_point(sandbox, after(had_need || !shipping.needs_point ? 0s : kQuietPatience));
    }
  }
  if (auto shipped = co_await ship(sandbox); !shipped) {
    shipped.error().executed = Executed::unknown;
    co_return Failure(shipped.error());
  }
  co_return result;
}

void Durables::note_step(Sandbox& sandbox, const StepRequest& request, const StepResult& result,
                         bool was_alone) {
  using trajectory::Kind;
  if (request.kind == Kind::rollback && !is_container(sandbox)) {
    sandbox.shipping->needs_point = true;
  } else if (request.kind == Kind::rollback) {
    set_point(sandbox, result.index, sandbox.stack, false);
  } else if (request.kind == Kind::checkpoint && was_alone && is_container(sandbox)) {
    const auto kept = std::ranges::find(sandbox.checkpoints, result.index, &Checkpoint::index);
    if (kept != sandbox.checkpoints.end() && kept->stack) {
      set_point(sandbox, result.index, kept->stack, sandbox.instance->has_processes());
    }
  } else if (request.kind == Kind::transfer) {
    protocol::Transfer transfer;
    trajectory::Content content;
    wire::decode_fields(request.request, transfer);
    wire::decode_fields(result.bytes, content);
    sandbox.shipping->needs_point |= transfer.upload && !content.kept;
  }
}

// Without it, a move only has more to run again, so a failure is a warning.
Task<> Durables::take_point(SandboxPtr sandbox, Deadline quiet_by) {
  Shipping& shipping = *sandbox->shipping;
  co_await shipping.capturing.until_free();
  const Exclusion::Turn turn(shipping.capturing);
  // Zero while an entry is open.
  const auto count_entries = [&] {
    return sandbox->history.open.empty() ? sandbox->history.tail.next_index : 0;
  };
  uint64_t entries = co_await parts_.store.run_short(count_entries);
  while (entries == 0 && is_container(*sandbox) && Clock::now() < quiet_by) {
    co_await sleep_for(20ms);
    entries = co_await parts_.store.run_short(count_entries);
  }
  if (entries == 0 || !is_container(*sandbox) ||
      (shipping.point && shipping.point->index == entries - 1)) {
    co_return;
  }
  const bool had_processes = sandbox->instance->has_processes();
  const auto captured = co_await parts_.forks.capture(sandbox, entries - 1);
  const uint64_t entries_after = co_await parts_.store.run_short(count_entries);
  if (captured && entries_after == entries && sandbox->live()) {
    set_point(*sandbox, entries - 1, captured->stack, had_processes);
  } else if (!captured && sandbox->live()) {
    log_warning("sandbox ", sandbox->record.id,
                " has no new checkpoint: ", captured.error().message);
    shipping.worked = {};
  }
}

Task<Result<>> Durables::hand_over(SandboxPtr sandbox) {
  Shipping& shipping = shipping_of(*sandbox);
  shipping.is_leaving = true;
  const ScopeExit stay([&] { shipping.is_leaving = false; });
  while (shipping.steps > 0 && sandbox->live()) {
    co_await sleep_for(20ms);
  }
  DSEC_CO_CHECK(co_await shipper_.ship(sandbox, 10s));  // After a restart, it tells of needs_point.
  if (is_container(*sandbox) && (shipping.needs_point || !sandbox->instance->has_processes())) {
    co_await take_point(sandbox, Clock::now());
  }
  if (shipping.needs_point) {
    co_return fail(Code::unsupported,
                   "its files could not be rebuilt on another node, so it stays");
  }
  co_await parts_.findings.settle(sandbox);
  DSEC_CO_CHECK(co_await shipper_.ship(sandbox, 10s));
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  co_await parts_.sandboxes.stop(sandbox, StopReason::moved);
  co_return ok();
}

Task<Result<bool>> Durables::has_successor(const Record& record) {
  if (!record.description.durable || !record.was_cut_off()) {
    co_return false;
  }
  if (record.key.empty()) {
    co_return true;  // One on this node has taken it.
  }
  const Archive archive(parts_.images.objects(), rollout_name(record.job, record.key));
  const auto read = [&] { return archive.last(); };
  DSEC_CO_TRY(last, co_await shipper_.workers().run(read));
  co_return last && last->segment.estate.id != record.id;
}

std::vector<SandboxPtr> Durables::live() const {
  std::vector<SandboxPtr> durable;
  for (const auto& [id, sandbox] : parts_.sandboxes.live()) {
    if (sandbox->record.description.durable) {
      durable.push_back(sandbox);
    }
  }
  return durable;
}

Duration Durables::retention() const {
  return std::max<Duration>(std::chrono::seconds(parts_.journal.policy().retention_s), 10s);
}

Task<Result<std::vector<std::string>>> Durables::sweep(unsigned shard) {
  const auto remove = [&] { return sweep_archives(parts_.images.objects(), shard, retention()); };
  co_return co_await shipper_.workers().run(remove);
}

Task<> Durables::keep_house() {
  while (true) {
    co_await sleep_for(std::min<Duration>(retention() / 8, 10min));
    const std::vector<SandboxPtr> all = live();
    for (const SandboxPtr& sandbox : all) {
      const Shipping& shipping = shipping_of(*sandbox);
      if (sandbox->live() &&
          (!shipping.cursor || Clock::now() > shipping.shipped_at + retention() / 4)) {
        co_await shipper_.ship(sandbox, 0s, true);
      }
    }
  }
}

}  // namespace dsec
