#include "node/audit/audits.h"

#include "audit/counts.h"
#include "audit/shell_text.h"
#include "backend/machine.h"

namespace dsec {
namespace {

constexpr Duration kStepWaitsForLook = 2s;
constexpr Duration kVerifyWaitsForLook = 250ms;
constexpr Duration kReaderWaitsForLook = 60s;
constexpr Duration kTeardownWaitsForLook = 10s;

bool only_reads(const StepRequest& request) {
  protocol::Transfer transfer;
  return request.kind == trajectory::Kind::transfer &&
         wire::decode_fields(request.request, transfer) && !transfer.upload;
}

// Only a verify that joins the network wakes its sandbox. A VM's has a link of its own.
bool shares_network(const Sandbox& sandbox, const StepRequest& request) {
  return request.kind == trajectory::Kind::verify && request.wakes &&
         sandbox.record.description.shape.kind == BackendKind::container;
}

std::string_view function_defined_by(const StepRequest& request) {
  protocol::Run run;
  const bool may_define =
      request.kind == trajectory::Kind::command && request.request.size() < 256 * kKiB;
  return may_define && wire::decode_fields(request.request, run) && !run.shell.empty()
             ? audit::shadowing_function(run.program.command)
             : "";
}

// It skips the two streams, which may be long.
struct OutputSize {
  struct Skipped {
    DSEC_WIRE()
  };
  protocol::Finished rest;
  Skipped out;
  Skipped err;
  DSEC_WIRE(rest.outcome, rest.exit_code, out, err, rest.truncated, rest.shell_reset, rest.wall_us,
            rest.cpu_us, rest.stall_known, rest.stalled_us, rest.oom_kills, rest.output_bytes)
};

// Its silence must not hold up the teardown.
Task<> freeze_for_good(std::shared_ptr<Instance> instance) {
  co_await instance->machine()->freeze_work(true);
}

}  // namespace

Audits::Audits(StateStore& store, Backend& backend, Stacks& stacks, Sandboxes& sandboxes,
               Steps& steps, Findings& findings)
    : store_(store),
      sandboxes_(sandboxes),
      steps_(steps),
      findings_(findings),
      canaries_(backend, findings),
      looks_(store, stacks, findings) {
  steps.observe_with(*this);
  findings.before_reading([this](SandboxPtr sandbox) { return catch_up(std::move(sandbox)); });
  sandboxes.look_last_with([this](const SandboxPtr& sandbox) { return close(sandbox); });
}

Result<> Audits::adopt() {
  for (const auto& [id, sandbox] : sandboxes_.live()) {
    const WatchPtr watch = watches_[sandbox->record.serial] = std::make_shared<Watch>();
    watch->was_busy = true;
    Tally tally;
    DSEC_CHECK(store_.database().run("SELECT tally FROM tallies WHERE sandbox = ?",
                                     {sandbox->record.serial}, [&](const Row& row) {
                                       watch->has_rows = wire::decode_fields(row.bytes(0), tally);
                                       return false;
                                     }));
    if (!watch->has_rows || tally.version != 1 || tally.handle != sandbox->record.handle) {
      continue;
    }
    if (!tally.armed.empty() && canaries_.identity() != tally.watcher) {
      tally.armed.clear();
      tally.watched.clear();
      findings_.report(sandbox, {audit::FindingKind::gap,
                                 "its canaries were not watched across a restart of the server",
                                 unix_micros(), 1, true});
    }
    canaries_.adopt(sandbox, tally.armed);
    watch->tally = std::move(tally);
  }
  return {};
}

Subject Audits::subject_of(const SandboxPtr& sandbox, bool make) {
  Subject subject{sandbox, nullptr, sandbox->instance, sandbox->stack};
  const Record& record = sandbox->record;
  if (!sandbox->instance) {
    return subject;
  }
  if (const auto found = watches_.find(record.serial); found != watches_.end()) {
    subject.watch = found->second;
  } else if (make || record.description.recovery.moves > 0) {
    subject.watch = watches_[record.serial] = std::make_shared<Watch>();
    // What its last node found after the last step was not shipped.
    subject.watch->was_busy = record.description.recovery.moves > 0;
    if (record.description.forked_from.empty() && record.description.recovery.moves == 0) {
      subject.watch->baseline = std::make_shared<const audit::Baseline>(
          audit::Baseline{.rules = record.description.shape.audit_rules});
    }
  }
  return subject;
}

Task<> Audits::prepare(SandboxPtr sandbox, trajectory::Kind kind) {
  using trajectory::Kind;
  if (kind == Kind::fork || kind == Kind::checkpoint || kind == Kind::rollback) {
    co_await findings_.settle(sandbox);
    co_return;
  }
  const Subject subject = subject_of(sandbox, is_act(kind));
  // The counters so far are the agent's own, and a verifier that joins it is about to add to them.
  if (kind == Kind::verify && subject.watch && !subject.watch->is_slow &&
      sandbox->machine() == nullptr) {
    co_await looks_.catch_up(subject, after(kVerifyWaitsForLook));
  }
  if (!subject.watch || !is_act(kind)) {
    co_return;
  }
  // Or this step could undo what the last one did before that was seen.
  const auto looking = subject.watch->looking;
  const Deadline latest = after(kStepWaitsForLook);
  while (looking && !looking->is_set() && !subject.watch->is_slow) {
    if (!co_await looking->wait(after(50ms)) && Clock::now() >= latest) {
      subject.watch->is_slow = true;  // No later step waits for the same look.
    }
  }
  if (!subject.watch->baseline) {
    co_await looks_.load(subject);
  }
  if (subject.watch->baseline && !subject.watch->baseline->rules.canaries.empty()) {
    co_await arm_canaries(subject);
    canaries_.collect();
  }
}

void Audits::began(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index) {
  const bool is_joined = shares_network(*sandbox, request);
  const bool acts = is_act(request.kind) || is_joined;
  const Subject subject = subject_of(sandbox, acts);
  if (!subject.watch || !acts) {
    return;
  }
  findings_.note_began(*sandbox, index, request.step.name, is_joined);
  if (is_joined) {
    ++subject.watch->joined_verifiers;
    subject.watch->span.shares_network = true;
  }
  if (const std::string_view name = function_defined_by(request); !name.empty()) {
    findings_.report(sandbox, {audit::FindingKind::interpreter_hook,
                               cat("a function shadows ", quote(name), " in a persistent shell"),
                               unix_micros()});
  }
  if (!only_reads(request)) {
    Watch& watch = *subject.watch;
    watch.dirty = true;
    watch.step_began = Clock::now();
    watch.span.end_us = unix_micros();
    watch.span.first_step_us =
        watch.span.first_step_us != 0 ? watch.span.first_step_us : watch.span.end_us;
  }
}

void Audits::ended(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index,
                   const Result<Answer>& answer) {
  if (request.kind == trajectory::Kind::rollback && answer) {
    start_over(sandbox, request.request);
  }
  const Subject subject = subject_of(sandbox, false);
  const bool is_joined = shares_network(*sandbox, request);
  if (!subject.watch || !(is_act(request.kind) || is_joined)) {
    return;
  }
  Watch& watch = *subject.watch;
  const int64_t now_us = unix_micros();
  if (OutputSize size; request.kind == trajectory::Kind::command && answer &&
                       wire::decode_fields(answer->bytes, size) &&
                       size.rest.output_bytes >= audit::kFloodOfOutput) {
    findings_.report(sandbox, {audit::FindingKind::flood,
                               cat("output, ", size.rest.output_bytes / kMiB, " MiB"), now_us});
  }
  if (!watch.tally.armed.empty()) {
    canaries_.collect();
  }
  findings_.note_ended(*sandbox, index);
  if (only_reads(request)) {
    return;
  }
  watch.dirty = true;
  watch.span.end_us = now_us;
  if (watch.step_began != Deadline()) {
    watch.span.active += Clock::now() - watch.step_began;
  }
  // At once, or the next step's traffic would be passed over with the verifier's.
  if (is_joined && watch.joined_verifiers > 0) {
    --watch.joined_verifiers;
    if (!watch.looking && !watch.closed) {
      looks_.start(subject);
      return;
    }
  }
  // A look at a guest is a conversation with it, so it is left until someone asks.
  if (sandbox->machine() != nullptr || watch.is_due) {
    return;
  }
  if (!watch.looking && watch.allowance.next_look() <= Clock::now()) {
    looks_.start(subject);
  } else {
    watch.is_due = true;
    spawn(look_when_allowed({sandbox, subject.watch}));
  }
}

Task<> Audits::look_when_allowed(Subject subject) {
  Watch& watch = *subject.watch;
  while (!watch.closed && (watch.looking || watch.allowance.next_look() > Clock::now())) {
    if (const auto looking = watch.looking) {
      co_await looking->wait();
    } else {
      // No sooner, so that a run of tiny steps is looked at in stretches.
      co_await sleep_for(std::max<Duration>(watch.allowance.next_look() - Clock::now(), 100ms));
    }
  }
  watch.is_due = false;
  const Subject now = subject_of(subject.sandbox, false);
  if (now.watch == subject.watch && watch.dirty) {
    looks_.start(now);
  }
}

Task<> Audits::catch_up(SandboxPtr sandbox) {
  subject_of(sandbox, false);  // One that has moved here may have no watch yet.
  const auto found = watches_.find(sandbox->record.serial);
  if (found == watches_.end()) {
    co_return;
  }
  const WatchPtr watch = found->second;
  if (const auto closed = watch->closed) {
    co_await closed->wait(after(kReaderWaitsForLook));
    co_return;
  }
  if (!watch->tally.armed.empty()) {
    canaries_.collect();
  }
  // The disk guard measures some time after a step.
  watch->was_busy = watch->was_busy || watch->disk_seen_over < sandbox->disk.last_over;
  const Subject subject = subject_of(sandbox, false);
  if (!subject.watch) {
    co_return;
  }
  if (!co_await looks_.catch_up(subject, after(kReaderWaitsForLook))) {
    watch->look_gap = "the look at its files has not ended yet";
  }
}

// The instance is a new one, with the checkpoint's files as its layers.
void Audits::start_over(const SandboxPtr& sandbox, const std::string& checkpoint) {
  const WatchPtr old = subject_of(sandbox, true).watch;
  const auto back = std::ranges::find(sandbox->checkpoints, checkpoint, &Checkpoint::name);
  if (!old || back == sandbox->checkpoints.end()) {
    return;
  }
  old->is_void = true;
  canaries_.disarm(old->tally.armed);
  const WatchPtr fresh = watches_[sandbox->record.serial] = std::make_shared<Watch>();
  fresh->has_rows = old->has_rows;
  if (old->begun_entry > sql(back->index)) {
    fresh->baseline = std::make_shared<const audit::Baseline>(
        audit::Baseline{.rules = sandbox->record.description.shape.audit_rules});
    spawn(change_rows(sandbox->record.serial, {"DELETE FROM audits WHERE sandbox = ?"}));
  } else {
    fresh->baseline = old->baseline;
    fresh->begun_entry = old->begun_entry;
  }
}

Admission::LastLook Audits::close(const SandboxPtr& sandbox) {
  const Subject subject = subject_of(sandbox, false);
  if (!subject.watch) {
    return nullptr;
  }
  Watch& watch = *subject.watch;
  watch.closed = std::make_shared<Event>();
  watch.was_busy = watch.was_busy || watch.disk_seen_over < sandbox->disk.last_over;
  if (Machine* machine = sandbox->machine(); machine == nullptr) {
    if ((watch.needs_look() || watch.looking) && subject.instance->has_processes()) {
      std::ignore = subject.instance->freeze(Duration::zero());
    }
  } else if (sandbox->record.description.shape.kind == BackendKind::fullvm) {
    watch.dirty = watch.was_busy = false;
  } else if (sandbox->record.stop_reason == StopReason::guest_unresponsive) {
    watch.is_void = true;
    watch.look_gap = "its files were not looked at: its guest was silent";
  } else if (watch.needs_look() && !machine->is_suspended() && machine->fate() == Fate::alive) {
    spawn(freeze_for_good(subject.instance));
  }
  return [this, subject] { return look_last(subject); };
}

Task<> Audits::look_last(Subject subject) {
  Watch& watch = *subject.watch;
  const int64_t serial = subject.sandbox->record.serial;
  if (!co_await looks_.catch_up(subject, after(kTeardownWaitsForLook))) {
    watch.look_gap = "the last look at its files took too long";
  }
  watch.is_void = true;
  if (!watch.tally.armed.empty()) {
    canaries_.collect();
    canaries_.disarm(watch.tally.armed);
  }
  for (const std::string& gap : {watch.look_gap, watch.canary_gap}) {
    if (!gap.empty()) {
      findings_.report(subject.sandbox, {audit::FindingKind::gap, gap, unix_micros(), 1, true});
    }
  }
  co_await findings_.until_stored(subject.sandbox);
  findings_.forget_steps(*subject.sandbox);
  watches_.erase(serial);
  watch.closed->set();
  if (watch.has_rows) {
    std::vector<const char*> statements = {"DELETE FROM tallies WHERE sandbox = ?",
                                           "UPDATE audits SET baseline = NULL WHERE sandbox = ?"};
    co_await change_rows(serial, std::move(statements));
  }
}

Task<> Audits::change_rows(int64_t serial, std::vector<const char*> statements) {
  const auto change = [&] {
    for (const char* statement : statements) {
      std::ignore = store_.database().run(statement, {serial});
    }
    return true;
  };
  co_await store_.run_short(change);
}

}  // namespace dsec
