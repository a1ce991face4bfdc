#include "node/commands.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "node/load/load_control.h"
#include "node/load/stopwatch.h"
#include "node/network/networks.h"

namespace dsec {
namespace {

using protocol::Outcome;

constexpr size_t kLoggedProcessOutput = 256 * kKiB;

Failure nonsense() {
  return Failure(
      Error{Code::internal, "the agent's answer makes no sense", Executed::unknown, EPROTO});
}

Result<protocol::Processes> vetted(protocol::Processes processes, bool exactly_one) {
  const auto known = [](const auto& state) { return state.outcome <= Outcome::out_of_memory; };
  if ((exactly_one && processes.all.size() != 1) || !std::ranges::all_of(processes.all, known)) {
    return nonsense();
  }
  return processes;
}

Failure exhausted(std::string_view resource) {
  return Failure(Error{Code::node_exhausted,
                       cat("the node ran out of ", resource, " while this ran, though the sandbox ",
                           "was within its limit; run fewer sandboxes at once"),
                       Executed::yes});
}

Ending ending_of(const protocol::ProcessState& process) {
  return {process.outcome == Outcome::timed_out, process.exit_code};
}

Task<> forget_result(AgentLink link) {
  co_await let_others_run();  // The caller's answer goes first.
  const std::string request = wire::encode(protocol::Forget{});
  co_await link.send(request);
}

// A paused container's agent still answers.
Task<Result<>> wake_if_vm(Steps& steps, SandboxPtr sandbox) {
  if (sandbox->machine() == nullptr) {
    co_return ok();
  }
  co_return co_await steps.wake(sandbox);
}

Timing timing_of(const SandboxPtr& sandbox, const protocol::Run& request, bool rejoins,
                 StoreWatch& store, LoadControl& load) {
  std::shared_ptr<CommandMeter> service;
  if (sandbox->joined) {
    Metered subject = load.holds.subject_of(sandbox->joined);
    subject.expected_bytes = 0;
    subject.is_exact = request.fair;
    service = load.meters.start(std::move(subject));
  }
  const auto outside_wait = [sandbox, service, &store](Deadline since) -> Task<Duration> {
    const std::string reader = sandbox->instance ? sandbox->instance->reader_name() : "";
    const Duration waited = co_await store.waited(sandbox->stack, reader, since);
    co_return waited + (service ? service->tally.stalled(Clock::now() - since, {}) : 0ms);
  };
  return {std::chrono::milliseconds(request.timeout_ms), request.fair, rejoins,
          [sandbox] { return sandbox->stood_still(); }, outside_wait};
}

std::string fingerprint_of(const protocol::Run& request) {
  Sha256 hash;
  hash.update(cat("command ", request.shell.size(), " ", request.input.size(), " "));
  hash.update(request.shell);
  hash.update(request.input);
  hash.update(wire::encode_fields(request.program));
  return hash.finish_raw();
}

}  // namespace

Task<Result<OutputStream::Item>> OutputStream::next(Deadline deadline) {
  const auto frame = co_await link_.receive(deadline);
  if (!frame && frame.error().os_error == ETIMEDOUT) {
    co_return Item();
  }
  const auto item = frame.and_then([](const wire::Frame& received) -> Result<Item> {
    if (wire::holds<protocol::Output>(received)) {
      return AgentLink::read<protocol::Output>(received);
    }
    DSEC_TRY(processes, AgentLink::read<protocol::Processes>(received));
    DSEC_TRY(ended, vetted(processes, true));
    return ended.all[0];
  });
  if (!item) {
    co_return Failure(co_await commands_.agents_.explain(sandbox_, item.error()));
  }
  if (const auto* output = std::get_if<protocol::Output>(&*item)) {
    keep(*output);
    co_return item;
  }
  const auto ending = co_await vouch_for(std::get<protocol::ProcessState>(*item));
  co_await log_end(ending);
  co_return ending ? item : Failure(ending.error());
}

void OutputStream::keep(const protocol::Output& output) {
  const size_t kept = end_.out.size() + end_.err.size();
  if (end_.truncated || output.offset != kept) {
    end_.truncated = true;
    return;
  }
  (output.is_stderr ? end_.err : end_.out).append(output.bytes, 0, kLoggedProcessOutput - kept);
  end_.truncated = kept + output.bytes.size() > kLoggedProcessOutput;
}

Task<Result<protocol::ProcessState>> OutputStream::vouch_for(protocol::ProcessState ended) {
  if (ended.outcome == Outcome::out_of_memory && sandbox_->live() &&
      !sandbox_->instance->has_hit_memory_limit()) {
    co_return exhausted("memory");
  }
  DSEC_CO_CHECK(
      co_await commands_.agents_.store().check_process(sandbox_, ended.id, ending_of(ended)));
  // A server's process lives through much, so only one that failed is doubted.
  const Deadline began = sandbox_->process(ended.id).began;
  if (ended.exit_code != 0) {
    DSEC_CO_CHECK(
        co_await commands_.agents_.sandboxes().networks().vouch_for(sandbox_, began, true));
    const protocol::Finished result{ended.outcome, ended.exit_code};
    DSEC_CO_CHECK(sandbox_->live() ? ok() : Failure(sandbox_->gone(Executed::yes)));
    DSEC_CO_CHECK(co_await commands_.check_cause(sandbox_, result, began));
  }
  co_return ended;
}

// The process has ended whether or not the log can say so.
Task<> OutputStream::log_end(Result<protocol::ProcessState> ending) {
  if (std::exchange(sandbox_->process(process_).end_logged, true)) {
    co_return;
  }
  StepRequest request{.kind = trajectory::Kind::exit,
                      .request = wire::encode_fields(protocol::Watch{process_}),
                      .wakes = false};
  const Steps::Action action = [&](Steps::Attempt) -> Task<Result<Answer>> {
    DSEC_CO_CHECK(ending);
    end_.outcome = ending->outcome;
    end_.exit_code = ending->exit_code;
    co_return Answer{wire::encode_fields(end_)};
  };
  co_await commands_.steps_.perform(sandbox_, request, action);
}

void Commands::adopt(const SandboxPtr& sandbox) {
  for (trajectory::Intent& intent : std::exchange(sandbox->history.unanswered, {})) {
    spawn(rejoin(sandbox, std::move(intent)));
  }
}

Task<> Commands::rejoin(SandboxPtr sandbox, trajectory::Intent intent) {
  protocol::Run request;
  wire::decode_fields(intent.request, request);
  request.only_rejoin = true;
  request.input.clear();
  StepRequest step{.step = {std::move(intent.step)},
                   .request = std::move(intent.request),
                   .fingerprint = std::move(intent.fingerprint),
                   .wakes = false};
  co_await run_step(sandbox, request, step);
}

Task<Result<Stepped<protocol::Finished>>> Commands::run(SandboxPtr sandbox, protocol::Run& request,
                                                        const Step& step) {
  StepRequest step_request{.step = step,
                           .request = wire::encode_fields(request),
                           .fingerprint = step.name.empty() ? "" : fingerprint_of(request),
                           .longest = std::chrono::milliseconds(request.timeout_ms)};
  DSEC_CO_TRY(result, co_await run_step(sandbox, request, step_request));
  auto finished = unpack<protocol::Finished>(result);
  if (finished && !result.from_log) {
    agents_.sandboxes().accounts().add(sandbox->record.job,
                                       {.commands = 1, .cpu_us = finished->value.cpu_us});
  }
  co_return finished;
}

Task<Result<protocol::Finished>> Commands::run_unlogged(SandboxPtr sandbox, protocol::Run request) {
  std::optional<AgentLink> link;
  DSEC_CO_TRY(answer, co_await execute(sandbox, request, kNever, Fd(), link));
  protocol::Finished finished;
  wire::decode_fields(answer.bytes, finished);
  co_return finished;
}

Task<Result<StepResult>> Commands::run_step(SandboxPtr sandbox, protocol::Run& request,
                                            StepRequest& step) {
  // Connected now, so that the agent wakes while the step's intent is being logged.
  const bool is_due =
      sandbox->live() && !sandbox->changing && !sandbox->replaying && sandbox->machine() == nullptr;
  Fd early = is_due ? sandbox->instance->connect().value_or(Fd()) : Fd();
  std::optional<AgentLink> link;
  step.kind = trajectory::Kind::command;
  const Steps::Action action = [&](Steps::Attempt attempt) {
    request.token = attempt.token;
    return execute(sandbox, request, attempt.first_began, std::move(early), link);
  };
  auto result = co_await steps_.perform(sandbox, step, action);
  if (result && link && request.token != 0) {
    spawn(forget_result(std::move(*link)));
  }
  co_return result;
}

Task<Result<Answer>> Commands::execute(SandboxPtr sandbox, protocol::Run& request,
                                       Deadline first_began, Fd early,
                                       std::optional<AgentLink>& link) {
  Networks& networks = agents_.sandboxes().networks();
  co_await disk_.before_work(sandbox);
  co_await networks.before_work(sandbox);
  const bool rejoins = first_began != kNever;
  if (load_.holds.waiting() > 0) {
    early.reset();  // Thousands may be about to wait.
  }
  DSEC_CO_TRY(subject, co_await load_.holds.admit(sandbox, rejoins));
  Stopwatch stopwatch(load_.meters, std::move(subject),
                      timing_of(sandbox, request, rejoins, agents_.store(), load_));
  ++sandbox->commands;
  const ScopeExit ended([&] { --sandbox->commands; });
  request.most_stall_ms = stopwatch.most_stall_ms();
  const Deadline began = Clock::now();
  const std::string frame = wire::encode(request);
  DSEC_CO_TRY(opened,
              co_await agents_.open(sandbox, frame, 2 * kLargestOutput + kMiB, std::move(early)));
  link = std::move(opened);

  auto answer = co_await await_result(sandbox, request, *link, stopwatch);
  auto result = answer.and_then(AgentLink::read<protocol::Finished>);
  if (result && result->outcome > Outcome::out_of_memory) {
    result = nonsense();
  }
  if (!result) {
    const Error error = co_await agents_.explain(sandbox, result.error());
    co_return Failure(co_await agents_.store().explain(sandbox, began, error));
  }
  sandbox->rest.oom_kills += result->oom_kills;
  const auto said = std::pair(result->stall_known, result->stalled_us);
  const auto settled = co_await stopwatch.settle(*result);
  const Ending ending{result->outcome == Outcome::timed_out, result->exit_code,
                      std::chrono::microseconds(result->wall_us)};
  DSEC_CO_CHECK(
      co_await agents_.store().check_command(sandbox, std::min(began, first_began), ending));
  DSEC_CO_CHECK(
      co_await networks.vouch_for(sandbox, std::min(began, first_began), result->exit_code != 0));
  // What the stop did to the command is not the command's own result.
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone(Executed::yes));
  }
  DSEC_CO_CHECK(co_await check_cause(sandbox, *result, began));
  DSEC_CO_CHECK(settled);
  const bool is_as_said = said == std::pair(result->stall_known, result->stalled_us);
  co_return Answer{is_as_said ? std::move(answer->payload) : wire::encode_fields(*result)};
}

Task<Result<wire::Frame>> Commands::await_result(SandboxPtr sandbox, const protocol::Run& request,
                                                 AgentLink& link, Stopwatch& stopwatch) {
  // Behind other commands of its shell it may wait any time, so long as the agent answers.
  while (!request.shell.empty()) {
    auto frame = co_await link.receive(after(kAgentPatience));
    if (frame && wire::holds<protocol::Began>(*frame)) {
      stopwatch.restart();
      break;
    }
    if (frame || frame.error().os_error != ETIMEDOUT || !sandbox->live()) {
      co_return frame;
    }
    const std::string probe = wire::encode(protocol::List{});
    co_await agents_.call<protocol::Processes>(sandbox, probe);
  }
  if (!request.fair) {
    co_return co_await agents_.receive(sandbox, link,
                                       std::chrono::milliseconds(request.timeout_ms));
  }
  const TimeLeft time_left = [&] { return stopwatch.time_left(); };
  auto frame = co_await link.receive_in_time(time_left);
  if (frame || frame.error().os_error != ETIMEDOUT) {
    co_return frame;
  }
  co_return co_await agents_.receive(sandbox, link, {});
}

// A failure that the node caused must not reach the caller as the command's own.
// A pipeline's exit code hides what befell its first parts, so a memory kill counts whatever it is.
Task<Result<>> Commands::check_cause(SandboxPtr sandbox, const protocol::Finished& result,
                                     Deadline began) {
  if (sandbox->machine() != nullptr) {
    co_return ok();  // A guest has its own memory, processes and disk, or else it ends.
  }
  const bool failed = result.exit_code != 0;
  const bool killed = result.outcome == Outcome::out_of_memory || result.oom_kills > 0;
  const Exhaustion last = failed || killed ? backend_.last_exhaustion() : Exhaustion();
  if (killed && (last.memory >= began || !sandbox->instance->has_hit_memory_limit())) {
    co_return exhausted("memory");
  }
  // It may have lost a service or a shell before, and have been too busy since to be evicted.
  if (failed && !killed && last.memory != Deadline::min() &&
      !sandbox->instance->has_hit_memory_limit() &&
      sandbox->instance->resources()->footprint().oom_kills > sandbox->rest.oom_kills) {
    co_return exhausted("memory");
  }
  if (last.processes >= began) {
    co_return exhausted("processes");
  }
  const bool disk = co_await disk_.node_was_full(sandbox, began, failed);
  co_return disk ? exhausted("disk") : ok();
}

Task<Result<Stepped<protocol::ProcessState>>> Commands::start(SandboxPtr sandbox,
                                                              protocol::Start request,
                                                              const Step& step) {
  protocol::Start compared = request;
  compared.timeout_ms = 0;
  StepRequest step_request{step, trajectory::Kind::start, wire::encode_fields(request),
                           sha256_hex(wire::encode(compared))};
  const Steps::Action action = [&](Steps::Attempt attempt) -> Task<Result<Answer>> {
    co_await disk_.before_work(sandbox);
    DSEC_CO_TRY(subject, co_await load_.holds.admit(sandbox, attempt.first_began != kNever));
    auto meter = load_.meters.start(std::move(subject));
    const Deadline began = std::min(Clock::now(), attempt.first_began);
    request.token = attempt.token;
    request.least_id = sandbox->record.description.recovery.next_process_id;
    const std::string frame = wire::encode(request);
    const auto answer = co_await agents_.call<protocol::Processes>(sandbox, frame);
    if (!answer) {
      co_return Failure(co_await agents_.store().explain(sandbox, began, answer.error()));
    }
    DSEC_CO_TRY(started, vetted(*answer, true));
    sandbox->process(started.all[0].id).began = began;
    spawn(Holds::meter_until_settled(std::move(meter), sandbox, started.all[0].id));
    sandbox->background_since = std::min(began, sandbox->background_since.value_or(kNever));
    co_return Answer{wire::encode_fields(started.all[0])};
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  co_return unpack<protocol::ProcessState>(result);
}

Task<Result<std::vector<protocol::ProcessState>>> Commands::list(SandboxPtr sandbox) {
  DSEC_CO_CHECK(co_await wake_if_vm(steps_, sandbox));
  const std::string request = wire::encode(protocol::List{});
  DSEC_CO_TRY(answer, co_await agents_.call<protocol::Processes>(sandbox, request));
  DSEC_CO_TRY(processes, vetted(answer, false));
  co_return processes.all;
}

Task<Result<>> Commands::check_ending(SandboxPtr sandbox, const protocol::ProcessState& process) {
  if (process.running) {
    co_return ok();
  }
  co_return co_await agents_.store().check_process(sandbox, process.id, ending_of(process));
}

Task<Result<OutputStream>> Commands::watch(SandboxPtr sandbox, protocol::Watch request) {
  const Busy busy(sandbox);
  co_await until_settled(sandbox);
  DSEC_CO_CHECK(co_await wake_if_vm(steps_, sandbox));
  const std::string frame = wire::encode(request);
  DSEC_CO_TRY(link, co_await agents_.open(sandbox, frame));
  const auto answer = co_await agents_.receive(sandbox, link, {});
  if (auto found = answer.and_then(AgentLink::read<protocol::Done>); !found) {
    co_return Failure(co_await agents_.explain(sandbox, found.error()));
  }
  co_return OutputStream(*this, sandbox, std::move(link), request);
}

Task<Result<bool>> Commands::control(SandboxPtr sandbox, StepRequest request,
                                     std::function<std::string(uint64_t)> encode) {
  const Steps::Action action = [&](Steps::Attempt attempt) -> Task<Result<Answer>> {
    const std::string frame = encode(attempt.token);
    DSEC_CO_CHECK(co_await agents_.call<protocol::Done>(sandbox, frame, protocol::kInputPatience));
    co_return Answer();
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, request, action));
  co_return result.replayed;
}

}  // namespace dsec
