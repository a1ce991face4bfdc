#include "node/steps.h"

#include "agent/protocol/messages.h"
#include "base/log.h"
#include "base/scope_exit.h"

namespace dsec {
namespace {

// A stored answer starts with one of these.
constexpr char kSucceeded = '+';
constexpr char kFailed = '-';

constexpr uint64_t kRowCost = 512;

Failure interrupted(const std::string& step) {
  return Failure(Error{Code::step_interrupted,
                       cat("step ", quote(step), " started and has no trustworthy result; it will ",
                           "not run again in this sandbox"),
                       Executed::unknown});
}

Result<StepResult> replay(StoredStep step) {
  std::string& answer = step.answer;
  if (answer.starts_with(kSucceeded)) {
    return StepResult{std::move(answer.erase(0, 1)), step.index, true, true};
  }
  protocol::Failed failure;
  wire::decode_fields(std::string_view(answer).substr(1), failure);
  return Failure(Error{failure.code, failure.message, failure.executed});
}

}  // namespace

Failure diverged(const std::string& step) {
  return fail(Code::step_diverged, "step ", quote(step),
              " was first sent with another request; repeat that one exactly, or use a new step");
}

Task<Result<StepResult>> Steps::perform(SandboxPtr sandbox, const StepRequest& request,
                                        const Action& action) {
  const Busy busy(sandbox);
  if (request.name.empty()) {
    co_return co_await perform_alone(sandbox, request, action);
  }
  const auto key = std::make_pair(sandbox->record.serial, request.name);
  while (in_flight_.contains(key)) {
    const auto other = in_flight_[key];
    if (other->fingerprint != request.fingerprint) {
      co_return diverged(request.name);
    }
    co_await other->ended.wait();
  }
  const auto ours = in_flight_[key] = std::make_shared<InFlight>();
  ours->fingerprint = request.fingerprint;
  const ScopeExit release([&] {
    ours->ended.set();
    in_flight_.erase(key);
  });
  co_return co_await perform_alone(sandbox, request, action);
}

Task<Result<StepResult>> Steps::perform_alone(SandboxPtr sandbox, const StepRequest& request,
                                              const Action& action) {
  if (draining_) {
    co_return fail(Code::no_capacity, "the server is stopping; try again");
  }
  const unsigned weight = request.rejoinable ? 0 : 1;
  unrejoinable_ += weight;
  const ScopeExit done([&] { unrejoinable_ -= weight; });
  const auto gone = sandbox->running() ? std::nullopt : std::optional(sandbox->gone());
  const auto begin_step = [&] { return begin(*sandbox, request, gone); };
  DSEC_CO_TRY(turn, co_await store_.run_short(begin_step));
  if (!turn.step.answer.empty()) {
    co_return replay(std::move(turn.step));
  }
  if (!turn.is_new && !request.rejoinable) {
    co_return interrupted(request.name);
  }

  const int64_t began_ms = turn.step.busy_until_ms - request.longest / 1ms;
  const Attempt attempt{turn.step.index, turn.is_new ? kNever : from_unix_millis(began_ms)};
  auto answer = co_await action(attempt);
  if (!answer && !turn.is_new && answer.error().executed != Executed::yes) {
    // This attempt's failure says nothing of whether the first one ran.
    answer.error().executed = Executed::unknown;
    co_return sandbox->running() ? Failure(answer.error()) : interrupted(request.name);
  }
  bool stored = false;
  if (!request.name.empty()) {
    const auto finish_step = [&] { return finish(*sandbox, request.name, answer); };
    const auto finished = co_await store_.run_short(finish_step, answer ? answer->bytes.size() : 0);
    stored = finished.has_value();
    if (!stored) {
      log_warning("step ", quote(request.name), " was not stored: ", finished.error().message);
    }
  }
  if (!answer) {
    co_return Failure(std::move(answer.error()));
  }
  co_return StepResult{std::move(answer->bytes), turn.step.index, !turn.is_new, stored};
}

Task<> Steps::drain(Deadline deadline) {
  draining_ = true;
  while (unrejoinable_ > 0 && Clock::now() < deadline) {
    co_await sleep_for(10ms);
  }
}

Result<Steps::Turn> Steps::begin(Sandbox& sandbox, const StepRequest& request,
                                 const std::optional<Error>& gone) {
  const int64_t serial = sandbox.record.serial;
  History& history = sandbox.history;
  Turn turn{{history.next_index, request.fingerprint}};
  if (request.name.empty()) {
    DSEC_CHECK(gone ? Failure(*gone) : store_.count_entries(serial, history.next_index + 1));
    ++history.next_index;
    return turn;
  }
  const bool takes_steps = !gone && history.stored_bytes < kHistoryLimit;
  const int64_t busy_until = unix_millis() + request.longest / 1ms;
  DSEC_TRY(is_new,
           takes_steps ? store_.begin_step(serial, request.name, turn.step, busy_until) : false);
  if (is_new) {
    ++history.next_index;
    return turn;
  }
  DSEC_TRY(found, store_.find_step(serial, request.name));
  if (found) {
    return found->fingerprint == request.fingerprint ? Result<Turn>(Turn{std::move(*found), false})
                                                     : diverged(request.name);
  }
  return gone ? Failure(*gone)
              : fail(Code::too_large, "this sandbox's stored answers have reached ",
                     kHistoryLimit / kMiB,
                     " MiB, so it takes no new steps; use a new sandbox, and a lower "
                     "max_output_bytes");
}

Result<> Steps::finish(Sandbox& sandbox, const std::string& name, const Result<Answer>& answer) {
  const int64_t serial = sandbox.record.serial;
  if (!answer && answer.error().executed == Executed::no) {
    return store_.drop_step(serial, name);
  }
  if (!answer && answer.error().executed == Executed::unknown &&
      traits(answer.error().code).platform_fault) {
    return {};  // It stays without an answer, which is what step_interrupted reports.
  }
  const std::string bytes = answer
                                ? kSucceeded + answer->bytes
                                : kFailed + wire::encode_fields(protocol::failed(answer.error()));
  const uint64_t size = kRowCost + bytes.size() + (answer ? answer->bytes_in_file : 0);
  DSEC_CHECK(store_.finish_step(serial, name, bytes, size));
  sandbox.history.stored_bytes += size;
  return {};
}

}  // namespace dsec
