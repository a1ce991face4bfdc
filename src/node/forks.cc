#include "node/forks.h"

#include <algorithm>

#include "async/lanes.h"
#include "image/layer_file.h"

namespace dsec {
namespace {

using trajectory::Kind;

constexpr size_t kMostCheckpoints = 64;
constexpr size_t kMostChanges = 12;
// Left as they are when the others are merged: the first usually has the task's set-up.
constexpr size_t kLowestChanges = 4;

const Checkpoint* checkpoint_named(const Sandbox& sandbox, const std::string& name) {
  const auto found = std::ranges::find(sandbox.checkpoints, name, &Checkpoint::name);
  return found == sandbox.checkpoints.end() ? nullptr : &*found;
}

Answer answer_for(const Checkpoint& checkpoint) {
  return {wire::encode_fields(Checkpointed{checkpoint.size_bytes})};
}

Result<> check_room_for(const Sandbox& sandbox, const std::string& name) {
  if (!sandbox.live()) {
    return Failure(sandbox.gone());
  }
  if (checkpoint_named(sandbox, name) != nullptr) {
    return fail(Code::name_exists, "this sandbox has a checkpoint ", quote(name),
                "; delete it, or use another name");
  }
  if (sandbox.checkpoints.size() >= kMostCheckpoints) {
    return fail(Code::too_large, "a sandbox has at most ", kMostCheckpoints,
                " checkpoints; delete one");
  }
  return {};
}

}  // namespace

Task<Result<Checkpoint>> Forks::capture(SandboxPtr sandbox, uint64_t index) {
  Checkpoint checkpoint{.index = index};
  const auto measure = [&] { return journal_.extent(*sandbox); };
  const Packer::Meanwhile mark_log = [&]() -> Task<Result<>> {
    DSEC_CO_TRY(extent, co_await store_.run_short(measure));
    checkpoint.log_bytes = extent.length;
    co_return ok();
  };
  const image::Omissions nothing{.traces = false};
  const bool is_vm = sandbox->machine() != nullptr;
  const Packer::Over over = is_vm ? Packer::Over::nothing : Packer::Over::stack;
  DSEC_CO_TRY(packed, co_await packer_.pack(sandbox, nothing, over, &mark_log));
  std::vector<Layer> changes = packed.stack->changes;
  changes.push_back(packed.layer);
  if (changes.size() > kMostChanges) {
    const auto merge = [&] { return shorten(packed, changes); };
    DSEC_CO_CHECK(co_await copiers_.run(merge));
  }
  auto deriving = is_vm ? stacks_.derive_machine(packed.stack, packed.scratch.get())
                        : stacks_.derive(packed.stack, changes, packed.scratch.get());
  DSEC_CO_TRY(stack, co_await std::move(deriving));
  checkpoint.size_bytes = packed.layer.size_bytes;
  checkpoint.stack_id = stack->id;
  checkpoint.stack = stack;
  co_return checkpoint;
}

Result<> Forks::shorten(const Packed& packed, std::vector<Layer>& changes) const {
  const std::vector<Layer> upper(changes.begin() + kLowestChanges, changes.end());
  changes.resize(kLowestChanges);
  std::vector<Layer> below = packed.stack->image.layers;
  below.insert(below.end(), changes.begin(), changes.end());
  const auto open = image::or_in_scratch(
      [&](const Layer& layer) { return stacks_.open_layer(*packed.stack, layer); }, packed.layer,
      packed.scratch.get());
  image::Meter unseen({}, {});
  DSEC_TRY(merged, image::squash(below, upper, open, packed.scratch.get(), unseen));
  changes.push_back(std::move(merged));
  return {};
}

Task<Result<Checkpoint>> Forks::open_checkpoint(SandboxPtr sandbox, const std::string& name) {
  const Checkpoint* found = checkpoint_named(*sandbox, name);
  if (found == nullptr) {
    co_return sandbox->live()
        ? fail(Code::not_found, "this sandbox has no checkpoint ", quote(name),
               "; see \"dsec checkpoint ls ", sandbox->record.id, "\"")
        : Failure(sandbox->gone());
  }
  const Checkpoint checkpoint = *found;
  if (!checkpoint.stack) {
    co_return fail(Code::internal, "the files of checkpoint ", quote(name), " are missing");
  }
  DSEC_CO_CHECK(co_await stacks_.mount(checkpoint.stack));
  co_return checkpoint;
}

Task<Result<Stepped<Forked>>> Forks::fork(SandboxPtr sandbox, const ForkRequest& request,
                                          const Step& step, Deadline deadline) {
  StepRequest step_request{
      .step = step, .kind = Kind::fork, .request = wire::encode_fields(request), .wakes = false};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return make_forks(sandbox, request, attempt, deadline);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  co_return unpack<Forked>(result);
}

// The ids follow from the entry, and all are stored at once. So a retry after a crash finds either
// every fork or none.
Task<Result<Answer>> Forks::make_forks(SandboxPtr sandbox, const ForkRequest& request,
                                       Steps::Attempt attempt, Deadline deadline) {
  Forked forked;
  for (uint64_t number = 0; number < request.count; ++number) {
    forked.ids.push_back(
        sandboxes_.id_from(cat(sandbox->record.id, ' ', attempt.index, ' ', number)));
  }
  const Answer answer{wire::encode_fields(forked)};
  if (attempt.first_began != kNever) {
    if (const auto made = co_await sandboxes_.find(forked.ids.front())) {
      co_return answer;
    }
  }

  const bool from_now = request.checkpoint.empty();
  auto finding =
      from_now ? capture(sandbox, attempt.index) : open_checkpoint(sandbox, request.checkpoint);
  DSEC_CO_TRY(origin, co_await std::move(finding));
  std::vector<SandboxPtr> forks;
  for (const std::string& id : forked.ids) {
    const SandboxPtr& fork = forks.emplace_back(std::make_shared<Sandbox>());
    fork->record = {
        .id = id, .job = sandbox->record.job, .description = sandbox->record.description};
    fork->record.description.forked_from = sandbox->record.id;
    fork->record.description.network.private_name.clear();
    fork->record.description.durable = false;
    fork->record.description.recovery = {};
    fork->secret = sandbox->secret;
    fork->stack = origin.stack;
  }
  const Heritage heritage{{sandbox->record.serial, origin.log_bytes},
                          origin.index,
                          from_now ? answer.bytes : answer_for(origin).bytes};
  if (const auto started = co_await start_forks(sandbox, forks, heritage, deadline); !started) {
    const auto discard_drafts = [&] {
      std::ranges::for_each(forks, [&](const SandboxPtr& fork) { journal_.discard_draft(*fork); });
      return true;
    };
    co_await copiers_.run(discard_drafts);
    std::ranges::for_each(forks, [&](const SandboxPtr& fork) { sandboxes_.discard(*fork); });
    co_return Failure(started.error());
  }
  if (!sandbox->live()) {
    // Its job may have been deleted while they were not yet among its members.
    for (const SandboxPtr& fork : forks) {
      co_await sandboxes_.stop(fork, StopReason::deleted);
    }
    co_return Failure(sandbox->gone());
  }
  co_return answer;
}

Task<Result<>> Forks::start_forks(SandboxPtr parent, const std::vector<SandboxPtr>& forks,
                                  const Heritage& heritage, Deadline deadline) {
  constexpr size_t kLanes = 32;
  // For a little, admission's own check is enough, and that one waits for room.
  if (const uint64_t copied = forks.size() * heritage.log.length; copied > 16 * kMiB) {
    DSEC_CO_CHECK(journal_.check_room(copied, packer_.disk_reserve_bytes()));
  }
  std::vector<Record> records(forks.size());
  std::ranges::transform(forks, records.begin(), &Sandbox::record);
  const auto credit = co_await sandboxes_.accounts().prepay(std::move(records));
  DSEC_CO_CHECK(credit);
  Result<> outcome;
  const Abandoned pointless = [&] { return !outcome || !parent->live(); };
  const std::function<Task<>(size_t)> start = [&](size_t number) -> Task<> {
    const auto draft = [&] { return journal_.draft(heritage, *forks[number]); };
    if (pointless()) {
      co_return;
    }
    auto started = co_await sandboxes_.launch(forks[number], deadline, pointless);
    if (started) {
      started = co_await copiers_.run(draft);
    }
    outcome = outcome ? started : outcome;
  };
  co_await in_lanes(forks.size(), kLanes, start);
  DSEC_CO_CHECK(parent->live() ? outcome : Failure(parent->gone()));
  co_return co_await sandboxes_.enrol(forks, &heritage);
}

Task<Result<Stepped<Checkpointed>>> Forks::checkpoint(SandboxPtr sandbox, const std::string& name,
                                                      const Step& step) {
  StepRequest request{.step = step, .kind = Kind::checkpoint, .request = name, .wakes = false};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return keep_checkpoint(sandbox, name, attempt.index);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, request, action));
  co_return unpack<Checkpointed>(result);
}

Task<Result<Answer>> Forks::keep_checkpoint(SandboxPtr sandbox, const std::string& name,
                                            uint64_t index) {
  if (const Checkpoint* kept = checkpoint_named(*sandbox, name); kept && kept->index == index) {
    co_return answer_for(*kept);
  }
  DSEC_CO_CHECK(check_room_for(*sandbox, name));
  DSEC_CO_TRY(checkpoint, co_await capture(sandbox, index));
  checkpoint.name = name;
  const auto sync = [&] { return journal_.sync(sandbox->record.serial); };
  DSEC_CO_CHECK(co_await copiers_.run(sync));

  DSEC_CO_CHECK(check_room_for(*sandbox, name));
  sandbox->checkpoints.push_back(checkpoint);
  const auto write = [&] { return store_.put_checkpoint(sandbox->record.serial, checkpoint); };
  if (const auto written = co_await store_.run_short(write); !written) {
    std::erase_if(sandbox->checkpoints, [&](const Checkpoint& it) { return it.index == index; });
    co_return Failure(written.error());
  }
  co_return answer_for(checkpoint);
}

Task<Result<>> Forks::drop_checkpoint(SandboxPtr sandbox, const std::string& name) {
  const auto remove = [&] { return store_.drop_checkpoint(sandbox->record.serial, name); };
  DSEC_CO_CHECK(co_await store_.run_short(remove));
  std::erase_if(sandbox->checkpoints, [&](const Checkpoint& it) { return it.name == name; });
  co_return ok();
}

Task<Result<bool>> Forks::roll_back(SandboxPtr sandbox, const std::string& checkpoint,
                                    const Step& step) {
  StepRequest request{step, Kind::rollback, checkpoint};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return go_back(sandbox, checkpoint, attempt.index);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, request, action));
  co_return result.replayed;
}

Task<Result<Answer>> Forks::go_back(SandboxPtr sandbox, const std::string& name, uint64_t index) {
  DSEC_CO_TRY(checkpoint, co_await open_checkpoint(sandbox, name));
  co_await until_settled(sandbox);
  if (sandbox->requests > 1 || sandbox->paused()) {
    co_return fail(Code::quota_exceeded, "a rollback ends every process, and this sandbox has ",
                   "other requests in flight; let them end, and try again");
  }
  const Change change(sandbox);
  // The new agent would take a retry of any of them for a first attempt.
  const auto interrupt = [&] { return journal_.interrupt_others(*sandbox, index); };
  DSEC_CO_CHECK(co_await store_.run_short(interrupt));
  DSEC_CO_CHECK(co_await sandboxes_.relaunch(sandbox, checkpoint.stack));
  co_return Answer();
}

}  // namespace dsec
