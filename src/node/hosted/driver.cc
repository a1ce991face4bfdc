#include "node/hosted/driver.h"

#include <array>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "node/verify/verifiers.h"

namespace dsec {
namespace {

constexpr std::string_view kResultPath = "/tmp/dsec-result";
constexpr size_t kLargestResult = 16 * kMiB;

Step step_named(std::string name) { return {.name = std::move(name), .in_rollout = true}; }

uint64_t requested_bytes(const Submission& submission) {
  const uint64_t sandbox_mb = submission.sandbox.shape.memory_request_mb;
  return (sandbox_mb + submission.worker.shape.memory_request_mb) * kMiB;
}

Failure job_deleted() {
  return fail(Code::sandbox_stopped, "its job was deleted before it started");
}

// Work would resume a worker that someone has paused, so each attempt waits for that to end.
Task<Result<>> persist(SandboxPtr worker, const std::function<Task<Result<>>()>& attempt) {
  while (true) {
    while (worker->paused()) {
      co_await sleep_for(250ms);
    }
    const auto done = co_await attempt();
    if (done || !traits(done.error().code).retryable || done.error().executed == Executed::yes ||
        !worker->live()) {
      co_return done;
    }
    co_await sleep_for(1s);
  }
}

std::vector<std::string> variables_of(const Rollout& rollout) {
  const std::string url = cat("http://127.0.0.1:", kGatewayPort);
  return {"DSEC_URL=" + url,
          "DSEC_API_KEY=" + rollout.worker_key,
          "DSEC_SANDBOX_ID=" + rollout.sandbox->record.id,
          "DSEC_ROLLOUT_KEY=" + rollout.record.key,
          cat("DSEC_RESULT=", kResultPath),
          "OPENAI_BASE_URL=" + url + "/v1",
          "OPENAI_API_KEY=" + rollout.worker_key};
}

// Why the program's result is not to be trusted.
std::optional<Error> fault_in(const Rollout& rollout, const RolloutStatus& status) {
  const RolloutStatus& reported = rollout.record.status;
  if (reported.failed) {
    return Error{reported.error.code, reported.error.message, Executed::yes};
  }
  // The first is the agent's own doing. The second may be that of a driver that a crash cut short.
  const StopReason reason = rollout.sandbox->record.stop_reason;
  if (!rollout.sandbox->live() && reason != StopReason::disk_limit &&
      reason != StopReason::deleted) {
    return rollout.sandbox->gone(Executed::yes);
  }
  const std::string& cause = rollout.disturbance.cause();
  if (status.program.exit_code == 0 || status.has_result || cause.empty()) {
    return std::nullopt;
  }
  return Error{Code::step_interrupted,
               cat("the program failed with exit code ", status.program.exit_code, " after ", cause,
                   "; \"dsec log ", status.worker_id, "\" has its output"),
               Executed::yes};
}

}  // namespace

Driver::Driver(Parts parts, uint64_t max_sandboxes, std::string api_key)
    : parts_(parts),
      table_(parts.store.database()),
      api_key_(std::move(api_key)),
      most_starting_(std::clamp<uint64_t>(max_sandboxes / 4, 1, 16)) {}

Task<Result<>> Driver::check(const Submission& submission, const std::string& job) {
  if (auto fits = parts_.admission.check_size(requested_bytes(submission)); !fits) {
    co_return fail_within(fits.error(), "the sandbox and the worker together");
  }
  Shape verifier = submission.sandbox.shape;
  if (const VerifyRequest& verify = submission.verify; submission.has_verify) {
    DSEC_CO_CHECK(check_verifiable(verifier, verify));
    verifier.image = verify.base.empty() ? verifier.image : verify.base;
    verifier.layers = verify.layers;
  }
  const std::array<const Shape*, 3> shapes{&submission.sandbox.shape, &submission.worker.shape,
                                           &verifier};
  for (const Shape* shape : shapes) {
    std::vector<std::string> references = shape->layers;
    references.insert(references.begin(), shape->image);
    const auto images =
        co_await parts_.images.resolve(references, Clock::now(), auth::project_of(job));
    if (!images && !traits(images.error().code).platform_fault) {
      co_return Failure(images.error());
    }
  }
  co_return ok();
}

Task<RolloutStatus> Driver::drive(RolloutPtr rollout) {
  const RolloutRecord& record = rollout->record;
  const std::string seed = cat(api_key_, ' ', record.serial, ' ', record.fingerprint);
  rollout->worker_key = "e2b_" + sha256_hex(seed).substr(0, 40);
  // After a restart, results are logged before the set-up has found the pair again.
  for (const auto* id : std::array{&record.status.sandbox_id, &record.status.worker_id}) {
    if (const auto found = parts_.sandboxes.live().find(*id);
        found != parts_.sandboxes.live().end()) {
      found->second->secret = rollout->worker_key;
    }
  }
  auto submission = co_await set_up(rollout);
  RolloutStatus status{record.status.sandbox_id, record.status.worker_id};
  Result<> ran = submission.map([](const Submission&) {});
  if (ran) {
    ran = co_await run(rollout, *submission, status);
  }
  if (rollout->worker) {
    co_await parts_.sandboxes.stop(rollout->worker, StopReason::deleted);
  }
  // Only now that the program can see nothing more.
  if (ran && submission->has_verify) {
    ran = co_await grade(rollout->sandbox, submission->verify, status);
  }
  if (rollout->sandbox && !(submission && submission->keep_sandbox)) {
    co_await parts_.sandboxes.stop(rollout->sandbox, StopReason::deleted);
  }
  if (!ran) {
    status = {status.sandbox_id, status.worker_id, true, protocol::failed(ran.error())};
  }
  const trajectory::Secrets secrets{api_key_, rollout->worker_key};
  protocol::Finished& tests = status.verified.finished;
  for (std::string* text :
       {&status.program.out, &status.program.err, &status.result, &tests.out, &tests.err}) {
    secrets.hide(*text);
  }
  for (PathText& file : status.verified.collected) {
    secrets.hide(file.text);
  }
  co_return status;
}

// For the pair at once, or halves of pairs could use it up.
Task<Result<Accounts::Credit>> Driver::wait_for_quota(RolloutPtr rollout) {
  const RolloutRecord& record = rollout->record;
  Line& line = lines_[auth::project_of(record.job)];
  const Gate::Obstacle other = [&] { return line.is_asking ? "another waits for quota" : ""; };
  const Abandoned cancelled = [&] { return rollout->cancelled; };
  if (const auto passed = co_await line.gate.pass(other, kNever, cancelled); !passed) {
    co_return job_deleted();
  }
  line.is_asking = true;
  const ScopeExit make_way([&] {
    line.is_asking = false;
    line.gate.poke();
  });
  const auto load = [&] { return table_.submission(record.serial); };
  DSEC_CO_TRY(submission, co_await parts_.store.run(load));
  std::vector<Record> pair(
      2, {.job = record.job, .key = record.key, .description = submission.sandbox});
  pair[1] = {.job = record.job, .key = record.key + "/worker", .description = submission.worker};
  while (!rollout->cancelled) {
    auto credit = co_await parts_.sandboxes.accounts().prepay(pair);
    if (credit || !traits(credit.error().code).retryable) {
      co_return credit;
    }
    // The last server may have made the first of them.
    const auto is_first = [&](const SandboxPtr& live) { return live->record.key == record.key; };
    if (std::ranges::any_of(parts_.sandboxes.members_of(record.job), is_first)) {
      co_return Accounts::Credit();
    }
    co_await sleep_for(250ms);
  }
  co_return job_deleted();
}

Task<Result<>> Driver::wait_for_turn(RolloutPtr rollout) {
  const Gate::Obstacle crowd = [&] {
    return starting_ < most_starting_ ? "" : "others are starting";
  };
  const Abandoned cancelled = [&] { return rollout->cancelled; };
  const auto has_lapsed = [&] {
    return parts_.jobs.settings(rollout->record.job).lease.lapsed_at_ms != 0;
  };
  do {
    while (has_lapsed() && !rollout->cancelled) {
      co_await sleep_for(250ms);
    }
    const auto passed = co_await turn_.pass(crowd, kNever, cancelled);
    if (!passed || rollout->cancelled) {
      co_return job_deleted();
    }
  } while (has_lapsed());
  co_return ok();
}

Task<Result<Submission>> Driver::set_up(RolloutPtr rollout) {
  RolloutRecord& record = rollout->record;
  const bool is_new = record.status.worker_id.empty();
  Accounts::Credit credit;
  if (is_new && !auth::project_of(record.job).empty()) {
    DSEC_CO_TRY(paid, co_await wait_for_quota(rollout));
    credit = paid;
  }
  if (is_new) {
    DSEC_CO_CHECK(co_await wait_for_turn(rollout));
  }
  ++starting_;
  const ScopeExit leave([&] {
    --starting_;
    turn_.poke();
  });
  const auto load = [&] { return table_.submission(record.serial); };
  DSEC_CO_TRY(submission, co_await parts_.store.run(load));
  const bool reserves = is_new && requested_bytes(submission) > 0;
  if (reserves) {
    const Gate::Obstacle other = [&] { return reserving_ ? "another pair is starting" : ""; };
    const Abandoned cancelled = [&] { return rollout->cancelled; };
    if (const auto passed = co_await turn_to_reserve_.pass(other, kNever, cancelled); !passed) {
      co_return job_deleted();
    }
    reserving_ = true;
  }
  const ScopeExit make_way([&] {
    reserving_ = reserving_ && !reserves;
    turn_to_reserve_.poke();
  });
  DSEC_CO_TRY(sandbox, co_await create(rollout, submission.sandbox, false));
  rollout->sandbox = sandbox;
  const Busy busy(sandbox);
  DSEC_CO_TRY(worker, co_await create(rollout, submission.worker, true));
  rollout->worker = worker;
  record.status.sandbox_id = sandbox->record.id;
  record.status.worker_id = worker->record.id;
  const auto write = [&] { return table_.update(record); };
  DSEC_CO_CHECK(co_await parts_.store.run(write));
  co_return std::move(submission);
}

// A full node is waited for as long as it takes, and a store for a while.
Task<Result<SandboxPtr>> Driver::create(RolloutPtr rollout, const Description& description,
                                        bool is_worker) {
  const RolloutRecord& record = rollout->record;
  const CreateRequest request{description, record.job, record.key + (is_worker ? "/worker" : ""),
                              10min};
  const Abandoned cancelled = [&] { return rollout->cancelled; };
  const Deadline latest = after(10min);
  while (!rollout->cancelled) {
    const auto created = co_await parts_.sandboxes.create(request, cancelled);
    if (created) {
      created->sandbox->secret = rollout->worker_key;
      co_return created->sandbox;
    }
    const Code code = created.error().code;
    if (!traits(code).retryable || (code == Code::store_unavailable && Clock::now() > latest)) {
      co_return Failure(created.error());
    }
    co_await sleep_for(1s);
  }
  co_return job_deleted();
}

Task<Result<>> Driver::run(RolloutPtr rollout, Submission& submission, RolloutStatus& status) {
  const SandboxPtr worker = rollout->worker;
  const Busy thinking(rollout->sandbox);
  const Busy working(worker);
  std::shared_ptr<void> gateway;
  if (const auto instance = worker->instance) {
    const auto listen = [&] { return instance->listen_inside(kGatewayPort); };
    DSEC_CO_TRY(listener, co_await listeners_.run(listen));
    gateway = open_gateway_(std::move(listener), rollout);
  }
  // The call that it was paused for has died with the last server, and must be made again.
  co_await parts_.pauses.resume(worker, Cause::model, true);

  for (const WorkerFile& file : std::exchange(submission.files, {})) {
    const protocol::Transfer request{.upload = true, .path = file.path, .user = "0"};
    const Step step = step_named("file " + sha256_hex(file.path).substr(0, 16));
    std::string_view rest;
    const PieceSource text = [&]() -> Task<Result<std::string_view>> {
      co_return std::exchange(rest, "");
    };
    const std::function<Task<Result<>>()> write = [&]() -> Task<Result<>> {
      rest = file.text;
      co_return (co_await parts_.transfers.upload(worker, request, step, text)).map([](bool) {});
    };
    DSEC_CO_CHECK(co_await persist(worker, write));
  }

  protocol::Run request{
      .program = submission.program, .timeout_ms = submission.timeout_ms, .max_output_bytes = kMiB};
  std::ranges::move(variables_of(*rollout), std::back_inserter(request.program.env));
  const Step step = step_named("program");
  const std::function<Task<Result<>>()> execute = [&]() -> Task<Result<>> {
    DSEC_CO_TRY(finished, co_await parts_.commands.run(worker, request, step));
    status.program = std::move(finished.value);
    co_return ok();
  };
  DSEC_CO_CHECK(co_await persist(worker, execute));
  co_await parts_.sandboxes.check_alive(rollout->sandbox);
  // A call of the program's may have been waiting when it ended.
  co_await parts_.pauses.resume(worker, Cause::model, true);
  co_await parts_.pauses.resume(rollout->sandbox, Cause::model, true);
  const std::function<Task<Result<>>()> read = [&] { return read_result(worker, status); };
  const auto was_read = co_await persist(worker, read);
  rollout->disturbance.note_pauses(worker->stood_still());
  const auto fault = fault_in(*rollout, status);
  co_return fault ? Failure(*fault) : was_read;
}

Task<Result<>> Driver::grade(SandboxPtr sandbox, const VerifyRequest& request,
                             RolloutStatus& status) {
  // A worker names its own steps, and must not be able to take this one first.
  const Step step = step_named("verify " + sha256_hex(api_key_ + sandbox->record.id).substr(0, 16));
  const std::function<Task<Result<>>()> verify = [&]() -> Task<Result<>> {
    DSEC_CO_TRY(verified, co_await parts_.verifiers.verify(sandbox, request, step, after(10min)));
    status.verify_index = verified.index;
    status.verified = std::move(verified.value);
    co_return ok();
  };
  const Busy busy(sandbox);
  co_return co_await persist(sandbox, verify);
}

Task<Result<>> Driver::read_result(SandboxPtr worker, RolloutStatus& status) {
  const protocol::Transfer request{.path = std::string(kResultPath), .user = "0"};
  const Step step = step_named("result");
  status.result.clear();
  const PieceSink keep = [&](std::string_view piece, bool) -> Task<Result<>> {
    status.result += piece;
    co_return ok();
  };
  const auto read = co_await parts_.transfers.download(worker, request, step, keep, kLargestResult);
  status.has_result = read.has_value();
  if (!read && read.error().code == Code::too_large) {
    co_return fail(Code::too_large, "the program's result may be ", kLargestResult / kMiB,
                   " MiB long; write less to $DSEC_RESULT");
  }
  co_return read || read.error().code == Code::not_found ? ok() : read;
}

}  // namespace dsec
