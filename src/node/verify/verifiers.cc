#include "node/verify/verifiers.h"

#include <csignal>

#include "base/crypto.h"
#include "image/disk_image.h"
#include "node/network/networks.h"

namespace dsec {
namespace {

// A joined verifier's tests may have been waiting for a service that stood still this long.
constexpr Duration kLongestUnnoticedStill = 1s;

std::string fingerprint_of_verify(VerifyRequest request) {
  request.run.timeout_ms = 0;
  request.run.fair = false;
  request.run.max_output_bytes = 0;
  return sha256_hex(wire::encode_fields(request));
}

// Field by field, so that nothing comes along unless it is named here: above all, no network.
Description describe_verifier(const Sandbox& agent, const VerifyRequest& request) {
  const Description& original = agent.record.description;
  const Shape& shape = original.shape;
  const Image& image = agent.stack->image;
  Description description{.backend = original.backend, .qos = original.qos};
  description.shape = {.env = image.env,
                       .workdir = shape.workdir.empty() ? image.workdir : shape.workdir,
                       .user = shape.user.empty() ? image.user : shape.user,
                       .memory_limit_mb = shape.memory_limit_mb,
                       .memory_request_mb = shape.memory_request_mb,
                       .cpu_millis = shape.cpu_millis,
                       .disk_limit_mb = shape.disk_limit_mb,
                       .pids_limit = shape.pids_limit,
                       .kind = shape.kind,
                       .dax = shape.dax};
  std::vector<std::string>& env = description.shape.env;
  env.insert(env.end(), shape.env.begin(), shape.env.end());
  if (request.join_network) {
    // Containers share one namespace. VMs are put on one private network.
    const bool is_container = shape.kind == BackendKind::container;
    env.push_back(cat("DSEC_AGENT_HOST=", is_container ? "localhost" : agent.record.id));
  }
  return description;
}

// The caller has never heard of the verifier's sandbox, and must not take it for the agent's.
Error in_callers_terms(Error error, const Sandbox& agent, const Sandbox& verifier) {
  if (!agent.live()) {
    return agent.gone(error.executed);
  }
  if (error.code == Code::sandbox_lost) {
    return {Code::no_capacity, "the verifier's sandbox was lost; try again", error.executed};
  }
  const StopReason reason = verifier.record.stop_reason;
  if (error.code == Code::sandbox_stopped && reason == StopReason::disk_limit) {
    return {Code::too_large,
            "the kept changes filled the verifier's disk; keep less, or raise disk_limit_mb"};
  }
  if (error.code == Code::sandbox_stopped) {
    return {Code::no_capacity,
            cat("the verifier's sandbox was stopped (", name_of(reason), "); try again"),
            error.executed};
  }
  return error;
}

}  // namespace

Result<> check_verifiable(const Shape& shape, const VerifyRequest& request) {
  if (shape.kind == BackendKind::fullvm) {
    return fail(Code::invalid_request, "a full VM cannot be verified: its changes are blocks of a ",
                "disk, not files. Use backend \"microvm\", or copy the work into a new VM");
  }
  return check_request(request);
}

Task<Result<Stepped<Verified>>> Verifiers::verify(SandboxPtr agent, const VerifyRequest& request,
                                                  const Step& step, Deadline deadline) {
  DSEC_CO_CHECK(check_verifiable(agent->record.description.shape, request));
  // A sealed one changes nothing that outlives it, so one that was cut off can simply run again.
  const bool is_sealed = !request.join_network;
  StepRequest step_request{.step = step,
                           .kind = trajectory::Kind::verify,
                           .request = wire::encode_fields(request),
                           .fingerprint = step.name.empty() ? "" : fingerprint_of_verify(request),
                           .rejoinable = is_sealed,
                           .wakes = !is_sealed};
  const Steps::Action action = [&](Steps::Attempt) -> Task<Result<Answer>> {
    auto verified = co_await attempt(agent, request, deadline);
    if (!verified && is_sealed) {
      verified.error().executed = Executed::no;
    }
    co_return verified.map([](const Verified& all) { return Answer{wire::encode_fields(all)}; });
  };
  DSEC_CO_TRY(result, co_await parts_.steps.perform(agent, step_request, action));
  co_return unpack<Verified>(result);
}

Task<Result<std::vector<ImagePtr>>> Verifiers::find_base(SandboxPtr agent,
                                                         const VerifyRequest& request,
                                                         Deadline deadline) {
  std::vector<std::string> names = agent->record.description.pinned;
  if (!request.base.empty()) {
    names.assign(1, request.base);
  } else if (names.size() == 1) {
    // The sandbox holds its layers, even if their name has gone.
    co_return std::vector<ImagePtr>(1, std::make_shared<const Image>(agent->stack->image));
  }
  co_return co_await parts_.images.resolve(names, deadline, auth::project_of(agent->record.job));
}

Task<Result<Verifiers::Roots>> Verifiers::find_roots(SandboxPtr agent, const VerifyRequest& request,
                                                     Deadline deadline) {
  const StackPtr own = agent->stack;
  if (request.base.empty() && request.layers.empty() && own->changes.empty() && !own->has_machine) {
    DSEC_CO_CHECK(co_await parts_.stacks.mount(own));
    co_return Roots{own, own};
  }
  DSEC_CO_TRY(images, co_await find_base(agent, request, deadline));
  const std::vector<ImagePtr> base_images = images;
  if (!request.layers.empty()) {
    DSEC_CO_TRY(hidden, co_await parts_.images.resolve(request.layers, deadline,
                                                       auth::project_of(agent->record.job)));
    images.insert(images.end(), hidden.begin(), hidden.end());
  }
  for (const ImagePtr& image : images) {
    if (image::is_disk(*image)) {
      co_return fail(Code::invalid_request, "image ", quote(image->name),
                     " is a disk, and cannot be part of a verifier's root");
    }
  }
  DSEC_CO_TRY(base, co_await parts_.stacks.acquire(base_images, deadline));
  DSEC_CO_TRY(top, co_await parts_.stacks.acquire(images, deadline));
  co_return Roots{base, top};
}

Task<Result<Verified>> Verifiers::attempt(SandboxPtr agent, const VerifyRequest& request,
                                          Deadline deadline) {
  if (!agent->live()) {
    co_return Failure(agent->gone());
  }
  const auto verifier = std::make_shared<Sandbox>();
  verifier->record = {.id = cat(agent->record.id, "/verifier-", random_hex(4)),
                      .job = agent->record.job,
                      .description = describe_verifier(*agent, request)};
  DSEC_CO_TRY(roots, co_await find_roots(agent, request, deadline));
  verifier->stack = roots.top;
  verifier->joined = request.join_network ? agent : nullptr;
  DSEC_CO_CHECK(
      co_await parts_.sandboxes.launch_verifier(verifier, agent, request.join_network, deadline));

  const Furnishing task{agent, verifier, roots.base, request};
  auto verified = co_await run_tests(task);
  co_await parts_.sandboxes.stop(verifier, StopReason::deleted);
  if (!verified) {
    co_return Failure(in_callers_terms(verified.error(), *agent, *verifier));
  }
  co_return verified;
}

Task<Result<Verified>> Verifiers::run_tests(const Furnishing& task) {
  const Busy busy(task.verifier);
  Verified answer{.base_digest = task.base->image.digest};
  if (auto furnished = co_await furnisher_.furnish(task, answer); !furnished) {
    furnished.error().executed = Executed::no;
    co_return Failure(furnished.error());
  }
  Networks& networks = parts_.sandboxes.networks();
  if (task.request.join_network) {
    co_await networks.before_work(task.agent);
  }
  const Deadline began = Clock::now();
  const Duration still_before = task.agent->stood_still();
  auto finished = co_await parts_.commands.run_unlogged(task.verifier, task.request.run);
  if (!finished && finished.error().code == Code::sandbox_stopped && task.agent->live()) {
    // The code under test has filled the disk, or halted the guest.
    finished = protocol::Finished{.outcome = protocol::Outcome::signaled,
                                  .exit_code = 128 + SIGKILL,
                                  .err = cat("dsec: the verifier's sandbox was stopped: ",
                                             name_of(task.verifier->record.stop_reason), '\n')};
  }
  DSEC_CO_CHECK(finished);
  if (task.request.join_network) {
    DSEC_CO_CHECK(co_await networks.vouch_for(task.agent, began, finished->exit_code != 0));
  }
  if (task.request.join_network && finished->exit_code != 0) {
    co_await parts_.sandboxes.check_alive(task.agent);
    if (!task.agent->live() || task.agent->stood_still() - still_before > kLongestUnnoticedStill) {
      co_return Failure(Error{Code::step_interrupted,
                              "the tests failed after the sandbox that they had joined was paused; "
                              "verify again, with a new step",
                              Executed::yes});
    }
  }
  answer.finished = std::move(*finished);
  if (auto collected = co_await collect(task.verifier, task.request, answer); !collected) {
    collected.error().executed = Executed::yes;
    co_return Failure(collected.error());
  }
  co_return answer;
}

// What the tests did or failed to do to a file is part of the result.
Task<Result<>> Verifiers::collect(SandboxPtr verifier, const VerifyRequest& request,
                                  Verified& answer) {
  size_t room = kMostCollectedBytes;
  Result<> read;
  for (const std::string& path : request.collect) {
    std::string content;
    const PieceSink keep = [&](std::string_view piece, bool) -> Task<Result<>> {
      if (content.size() + piece.size() > room) {
        co_return fail(Code::too_large, "the collected files may be ", kMostCollectedBytes / kMiB,
                       " MiB long in all");
      }
      content += piece;
      co_return ok();
    };
    // Whatever stalled one transfer would stall them all.
    if (read || read.error().code != Code::transfer_interrupted) {
      const protocol::Transfer transfer{.path = path, .user = "0"};
      read = co_await parts_.transfers.read_out(verifier, transfer, keep);
    }
    if (read) {
      room -= content.size();
      answer.collected.push_back({path, std::move(content)});
    } else if (traits(read.error().code).platform_fault ||
               verifier->record.stop_reason == StopReason::deleted) {
      co_return read;
    } else {
      answer.uncollected.push_back({path, read.error().message});
    }
  }
  co_return ok();
}

}  // namespace dsec
