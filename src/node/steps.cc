#include "node/steps.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/log.h"
#include "base/scope_exit.h"

namespace dsec {
namespace {

using namespace trajectory;

void complete_fingerprint(StepRequest& request) {
  if (!request.step.name.empty() && request.fingerprint.empty()) {
    Sha256 hash;
    hash.update(request.request);
    request.fingerprint = hash.finish_raw();
  }
}

bool acts_on_processes(Kind kind) { return kind >= Kind::command && kind <= Kind::kill; }

// Nothing if the entry stays open, which is what step_interrupted reports.
std::optional<Verdict> verdict_on(const Error& error, const Step& step) {
  const CodeTraits& code = traits(error.code);
  if (error.executed == Executed::no) {
    const bool is_final = step.in_rollout && !code.platform_fault && !code.retryable;
    return is_final ? Verdict::failed : Verdict::withdrawn;
  }
  if (error.executed == Executed::unknown && code.platform_fault && !step.name.empty()) {
    return std::nullopt;
  }
  return Verdict::failed;
}

}  // namespace

Result<> check_epoch(const Sandbox& sandbox, uint64_t epoch) {
  if (epoch == 0 || epoch == sandbox.record.epoch) {
    return {};
  }
  if (epoch > sandbox.record.epoch) {
    return fail(Code::invalid_request, "nobody has taken epoch ", epoch, " of this sandbox");
  }
  return fail(Code::superseded, "another trainer has taken over sandbox ", sandbox.record.id,
              " (epoch ", sandbox.record.epoch, ", and yours is ", epoch,
              "); leave it to that one");
}

Failure diverged(std::string_view step, std::string_view first, std::string_view second) {
  constexpr size_t kShown = 1000;
  const auto common = static_cast<size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
  const size_t start = common < kShown / 2 ? 0 : common - kShown / 4;
  const auto excerpt = [&](std::string_view text) {
    return cat(start > 0 ? "..." : "", to_utf8(text.substr(start, kShown)),
               text.size() > start + kShown ? "..." : "");
  };
  return fail(Code::step_diverged, "step ", quote(step), " was first sent with another request; ",
              "repeat that one exactly, or use a new step\n  first: ", excerpt(first),
              "\n  now:   ", excerpt(second));
}

Failure Steps::diverged(const Sandbox& sandbox, Kind kind, std::string first,
                        const StepRequest& request) const {
  std::string second = request.request;
  secrets_of(sandbox).hide(first);
  secrets_of(sandbox).hide(second);
  return dsec::diverged(request.step.name, describe_(kind, first), describe_(request.kind, second));
}

Result<StepResult> Steps::replay(Entry entry) const {
  Conclusion& conclusion = entry.conclusion.value();
  unmask(conclusion.bytes, 0, journal_.api_key(), conclusion.masked);
  if (conclusion.verdict != Verdict::succeeded) {
    return Failure(error_of(conclusion));
  }
  return StepResult{std::move(conclusion.bytes), entry.index, true, true};
}

Task<Result<StepResult>> Steps::perform(SandboxPtr sandbox, StepRequest& request,
                                        const Action& action) {
  const Busy busy(sandbox);
  if (request.step.name.empty()) {
    co_return co_await perform_kept(sandbox, request, action);
  }
  complete_fingerprint(request);
  const auto key = std::make_pair(sandbox->record.serial, request.step.name);
  while (in_flight_.contains(key)) {
    const auto other = in_flight_[key];
    DSEC_CO_CHECK(check_epoch(*sandbox, request.step.epoch));
    if (other->request->kind != request.kind ||
        other->request->fingerprint != request.fingerprint) {
      co_return diverged(*sandbox, other->request->kind, other->request->request, request);
    }
    if (request.wakes && sandbox->paused()) {
      DSEC_CO_CHECK(co_await wake_(sandbox));
    }
    co_await other->ended.wait();
  }
  const auto ours = in_flight_[key] = std::make_shared<InFlight>();
  ours->request = &request;
  const ScopeExit release([&] {
    ours->ended.set();
    in_flight_.erase(key);
  });
  co_return co_await perform_kept(sandbox, request, action);
}

Task<Result<StepResult>> Steps::perform_kept(SandboxPtr sandbox, StepRequest& request,
                                             const Action& action) {
  const StepKeeper::Work work = [&] { return perform_alone(sandbox, request, action); };
  auto performing = is_kept(*sandbox) ? keeper_->see_through(sandbox, request, work) : work();
  co_return co_await std::move(performing);
}

Task<Result<std::optional<StepResult>>> Steps::look_up(SandboxPtr sandbox, StepRequest& request) {
  const Busy busy(sandbox);
  complete_fingerprint(request);
  DSEC_CO_TRY(entry, co_await find(sandbox, request));
  if (entry && entry->conclusion) {
    if (is_kept(*sandbox)) {
      DSEC_CO_CHECK(co_await keeper_->ship(sandbox));
    }
    co_return replay(std::move(*entry));
  }
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  co_return std::nullopt;
}

// The entry that has used up the step, if any.
Task<Result<std::optional<Entry>>> Steps::find(SandboxPtr sandbox, const StepRequest& request) {
  DSEC_CO_CHECK(check_epoch(*sandbox, request.step.epoch));
  if (request.step.name.empty()) {
    co_return std::nullopt;
  }
  Extent extent;
  const auto locate = [&]() -> Result<std::optional<uint64_t>> {
    DSEC_TRY(offset, journal_.locate(sandbox->record.serial, request.step.name));
    DSEC_TRY(written, offset ? journal_.extent(*sandbox) : Extent());
    extent = written;
    return offset;
  };
  DSEC_CO_TRY(offset, co_await store_.run_short(locate));
  sandbox->replaying = offset.has_value();
  if (!offset) {
    co_return std::nullopt;
  }
  const auto read = [&]() -> Result<Entry> {
    DSEC_TRY(log, journal_.read(extent));
    return read_entry(log, offset.value());
  };
  DSEC_CO_TRY(entry, co_await readers_.run(read));
  if (entry.conclusion && entry.conclusion->verdict == Verdict::withdrawn) {
    co_return std::nullopt;
  }
  if (entry.intent.kind != request.kind || entry.intent.fingerprint != request.fingerprint) {
    co_return diverged(*sandbox, entry.intent.kind, entry.intent.request, request);
  }
  co_return std::move(entry);
}

Task<Result<StepResult>> Steps::perform_alone(SandboxPtr sandbox, StepRequest& request,
                                              const Action& action) {
  if (draining_) {
    co_return fail(Code::no_capacity, "the server is stopping; try again");
  }
  const unsigned weight = request.rejoinable ? 0 : 1;
  unrejoinable_ += weight;
  const ScopeExit done([&] { unrejoinable_ -= weight; });
  const std::string& name = request.step.name;
  DSEC_CO_TRY(earlier, co_await find(sandbox, request));
  if (earlier && earlier->conclusion) {
    co_return replay(std::move(*earlier));
  }
  if (earlier && (!request.rejoinable || !sandbox->live())) {
    co_return Failure(interrupted(name));
  }
  if (!earlier && is_kept(*sandbox)) {
    DSEC_CO_CHECK(co_await keeper_->until_owned(sandbox));
  }
  if (observer_ != nullptr) {
    co_await observer_->prepare(sandbox, request.kind);
  }
  if (request.wakes) {
    DSEC_CO_CHECK(co_await wake_(sandbox));
  }
  Attempt attempt;
  if (earlier) {
    attempt = {earlier->index, from_unix_millis(static_cast<int64_t>(earlier->intent.at_ms))};
  } else {
    DSEC_CO_TRY(index, co_await begin(sandbox, request));
    attempt.index = index;
  }
  attempt.token = name.empty() ? 0 : attempt.index + 1;

  if (observer_ != nullptr && !earlier) {
    observer_->began(sandbox, request, attempt.index);
  }
  auto answer = co_await action(attempt);
  if (observer_ != nullptr) {
    observer_->ended(sandbox, request, attempt.index, answer);
  }
  if (!answer && earlier && answer.error().executed != Executed::yes &&
      (traits(answer.error().code).platform_fault || !sandbox->live())) {
    // This attempt's failure says nothing of whether the first one ran.
    if (acts_on_processes(request.kind)) {
      answer.error().executed = Executed::unknown;
    }
    co_return Failure(sandbox->live() ? answer.error() : interrupted(name));
  }
  auto logged = co_await conclude(sandbox, request, attempt.index, answer);
  if (!answer) {
    co_return Failure(std::move(answer.error()));
  }
  // A retry can still get this answer. Given now, it might be missing from a rerun.
  if (!logged && !name.empty() && request.rejoinable) {
    logged.error().executed = Executed::unknown;
    co_return Failure(std::move(logged.error()));
  }
  co_return StepResult{std::move(answer->bytes), attempt.index, earlier.has_value()};
}

Task<Result<uint64_t>> Steps::begin(SandboxPtr sandbox, const StepRequest& request) {
  DSEC_CO_CHECK(check_epoch(*sandbox, request.step.epoch));
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  Intent intent{request.kind,
                request.step.name,
                request.fingerprint,
                static_cast<uint64_t>(unix_millis()),
                static_cast<uint64_t>(request.longest / 1ms),
                request.request};
  secrets_of(*sandbox).hide(intent.request);
  const auto append = [&] { return journal_.begin(*sandbox, intent); };
  co_return co_await store_.run_short(append, intent.request.size());
}

Task<Result<>> Steps::conclude(SandboxPtr sandbox, const StepRequest& request, uint64_t index,
                               const Result<Answer>& answer) {
  const auto verdict = answer ? Verdict::succeeded : verdict_on(answer.error(), request.step);
  if (!verdict) {
    co_return ok();
  }
  Conclusion conclusion =
      answer ? Conclusion{*verdict, answer->bytes} : conclusion_of(answer.error(), *verdict);
  conclusion.masked = secrets_of(*sandbox).hide(conclusion.bytes);
  const auto append = [&] {
    return journal_.conclude(*sandbox, index, conclusion, answer ? answer->bytes_in_file : 0);
  };
  const auto logged = co_await store_.run_short(append, conclusion.bytes.size());
  if (!logged) {
    log_warning("entry ", index, " of sandbox ", sandbox->record.id,
                " has no logged result: ", logged.error().message);
  }
  co_return logged;
}

Task<Result<uint64_t>> Steps::take_epoch(SandboxPtr sandbox, const std::string& claim,
                                         int64_t trainer) {
  const Busy busy(sandbox);
  const auto take = [&] { return store_.take_epoch(sandbox->record.serial, claim, trainer); };
  DSEC_CO_TRY(epoch, co_await store_.run_short(take));
  sandbox->record.epoch = std::max(sandbox->record.epoch, epoch);
  if (is_kept(*sandbox)) {
    DSEC_CO_CHECK(co_await keeper_->ship(sandbox));
  }
  co_return epoch;
}

Task<> Steps::drain(Deadline deadline) {
  draining_ = true;
  while (unrejoinable_ > 0 && Clock::now() < deadline) {
    co_await sleep_for(10ms);
  }
}

}  // namespace dsec
