#include "node/verify/furnisher.h"

#include "backend/machine.h"
#include "base/scope_exit.h"
#include "node/verify/edit_stream.h"

namespace dsec {
namespace {

std::vector<Layer> layers_under_upper(const Stack& stack) {
  std::vector<Layer> layers = stack.image.layers;
  if (stack.folders) {
    layers.push_back(*stack.folders);
  }
  layers.insert(layers.end(), stack.changes.begin(), stack.changes.end());
  return layers;
}

verify::TreeSources sources_of(const Stacks& stacks, const StackPtr& agent, const StackPtr& base,
                               const StackPtr& top) {
  verify::TreeSources sources{.agent = layers_under_upper(*agent),
                              .base = layers_under_upper(*base)};
  sources.hidden.assign(top->image.layers.begin() + std::ssize(base->image.layers),
                        top->image.layers.end());
  sources.open_layer = [&stacks, agent, base, top, own = sources.agent](const Layer& layer) {
    if (std::ranges::count(own, layer) > 0) {
      return stacks.open_layer(*agent, layer);
    }
    return stacks.open_layer(base->folders == layer ? *base : *top, layer);
  };
  return sources;
}

verify::Circumstances circumstances_of(const Furnishing& task) {
  const Image& base = task.base->image;
  const std::string& workdir = task.verifier->record.description.shape.workdir;
  const bool is_snapshot = !task.request.base.empty() && base.source.starts_with("snapshot:");
  return {workdir, is_snapshot ? base.created_at_ms : 0,
          is_snapshot && base.source == "snapshot:" + task.agent->record.id};
}

// What a worker reads from, and frees: a large plan takes a while.
struct Copying {
  FrozenFiles files;
  std::optional<verify::Trees> trees;
  verify::Plan plan;
  std::optional<verify::EditStream> edits;
};

}  // namespace

class Furnisher::Stillness {
 public:
  Stillness(Pauses& pauses, SandboxPtr sandbox) : pauses_(pauses), sandbox_(std::move(sandbox)) {}

  // Call end() even if this fails.
  Task<Result<>> begin() {
    co_await until_settled(sandbox_);
    change_.emplace(sandbox_);
    if (!sandbox_->live()) {
      co_return Failure(sandbox_->gone());
    }
    // With no process and no other request, nothing can change it.
    is_held_ = sandbox_->machine() != nullptr || sandbox_->requests > 1 ||
               sandbox_->instance->has_processes();
    if (!is_held_) {
      co_return ok();
    }
    co_return co_await pauses_.hold(sandbox_, 30s);
  }

  Task<> end() {
    if (std::exchange(is_held_, false)) {
      co_await pauses_.end_hold(sandbox_);
    }
    change_.reset();
  }

 private:
  Pauses& pauses_;
  SandboxPtr sandbox_;
  std::optional<Change> change_;
  bool is_held_ = false;
};

Task<Result<>> Furnisher::furnish(const Furnishing& task, Verified& answer) {
  const Gate::Obstacle crowd = [&] {
    return under_way_ < most_at_once_ ? "" : "it is behind with verifies";
  };
  const Abandoned pointless = [&] { return !task.verifier->live(); };
  DSEC_CO_CHECK(co_await turn_.pass(crowd, after(30min), pointless));
  ++under_way_;
  const ScopeExit leave([&] {
    --under_way_;
    turn_.poke();
  });
  const Deadline began = Clock::now();
  Stillness stillness(pauses_, task.agent);
  auto done = co_await stillness.begin();
  if (done) {
    done = co_await send_changes(task, stillness, answer);
  }
  co_await stillness.end();
  // Its files may have been going as they were read.
  co_await pauses_.sandboxes().check_alive(task.agent);
  if (!task.agent->live()) {
    co_return Failure(task.agent->gone());
  }
  if (!done) {
    co_return Failure(co_await stacks_.watch().explain(task.agent, began, done.error()));
  }
  co_return ok();
}

Task<Result<>> Furnisher::send_changes(const Furnishing& task, Stillness& stillness,
                                       Verified& answer) {
  const auto instance = task.agent->instance;
  if (!instance || !task.verifier->live()) {
    co_return Failure((instance ? task.verifier : task.agent)->gone());
  }
  auto sources = sources_of(stacks_, task.agent->stack, task.base, task.verifier->stack);
  if (Machine* machine = instance->machine()) {
    DSEC_CO_TRY(open_root, co_await machine->open_changes(-1));
    sources.open_root = std::move(open_root);
  }
  const verify::Circumstances circumstances = circumstances_of(task);
  const uint64_t most_bytes = task.agent->record.description.shape.disk_limit_mb * kMiB;
  auto reading = std::make_shared<Copying>();
  const ScopeExit free_elsewhere([&] { readers_.submit([last = std::move(reading)] {}); });

  const auto plan_and_begin = [&]() -> Result<std::string> {
    if (!sources.open_root) {
      DSEC_TRY(files, instance->open_files());
      reading->files = std::move(files);
      sources.first_id = reading->files.first_id;
      sources.open_root = [&files = reading->files](image::SandboxFile::Side side) {
        const bool is_upper = side == image::SandboxFile::Side::upper;
        return image::SandboxFile::root((is_upper ? files.changes : files.root).get(), side);
      };
    }
    verify::Trees& trees = reading->trees.emplace(std::move(sources));
    DSEC_TRY(plan, verify::make_plan(trees, task.request, circumstances));
    reading->plan = std::move(plan);
    return reading->edits.emplace(trees, reading->plan.root, most_bytes).next_piece();
  };
  DSEC_CO_TRY(piece, co_await readers_.run(plan_and_begin));
  answer.dropped = std::move(reading->plan.dropped);
  answer.dropped_truncated = reading->plan.dropped_truncated;
  if (piece.empty()) {
    co_return ok();
  }

  bool is_first = true;
  const auto read_on = [&] { return reading->edits->next_piece(); };
  const PieceSource source = [&]() -> Task<Result<std::string_view>> {
    if (!std::exchange(is_first, false)) {
      piece.clear();
      if (!reading->edits->has_ended()) {
        DSEC_CO_TRY(next, co_await readers_.run(read_on));
        piece = std::move(next);
      }
    }
    if (reading->edits->has_ended()) {
      co_await stillness.end();
    }
    co_return std::string_view(piece);
  };
  const protocol::Transfer transfer{.upload = true, .path = "/", .user = "0", .edits = true};
  co_return co_await transfers_.send_in(task.verifier, transfer, source);
}

}  // namespace dsec
