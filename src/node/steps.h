// Makes a request happen once: its intent is logged before it starts, and its answer before
// anyone is told.
#pragma once

#include <map>

#include "async/event.h"
#include "node/journal.h"

namespace dsec {

// What a caller says of a request's place in its history.
struct Step {
  std::string name;    // Empty: it is only logged.
  uint64_t epoch = 0;  // Zero: any.
  // A rerun must see what the first run saw, so the caller's own errors are replayed too.
  bool in_rollout = false;
};

struct StepRequest {
  Step step;
  trajectory::Kind kind = trajectory::Kind::command;
  std::string request;
  std::string fingerprint;  // What a repeat must match. Empty: all of the request.
  // Whether the action is safe to call again for a step that has no logged answer, because the
  // agent knows whether it ran, or because twice is as good as once.
  bool rejoinable = true;
  bool wakes = true;  // It needs the sandbox's processes to run.
  Duration longest{};
};

struct Answer {
  std::string bytes;
  uint64_t bytes_in_file = 0;
};

struct StepResult {
  std::string bytes;
  uint64_t index = 0;
  bool replayed = false;
  bool from_log = false;  // The action was not called.
};

template <class T>
struct Stepped {
  T value;
  uint64_t index = 0;
  bool replayed = false;
};

// For an answer in wire form.
template <class T>
Result<Stepped<T>> unpack(const StepResult& result) {
  Stepped<T> stepped{{}, result.index, result.replayed};
  if (!wire::decode_fields(result.bytes, stepped.value)) {
    return fail(Code::log_damaged, "a logged answer makes no sense");
  }
  return stepped;
}

// Is told of each request that is carried out, and of no replay.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  virtual Task<> prepare(SandboxPtr sandbox, trajectory::Kind kind) = 0;
  virtual void began(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index) = 0;
  virtual void ended(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index,
                     const Result<Answer>& answer) = 0;
};

// Sees to it that the store has a durable sandbox's step before anyone is told of it.
class StepKeeper {
 public:
  using Work = std::function<Task<Result<StepResult>>()>;

  virtual ~StepKeeper() = default;
  virtual Task<Result<StepResult>> see_through(SandboxPtr sandbox, const StepRequest& request,
                                               const Work& work) = 0;
  // Within the work, before a new step begins.
  virtual Task<Result<>> until_owned(SandboxPtr sandbox) = 0;
  virtual Task<Result<>> ship(SandboxPtr sandbox) = 0;
};

class Steps {
 public:
  struct Attempt {
    uint64_t index = 0;
    Deadline first_began = kNever;  // Of the attempt that this one rejoins, if any.
    uint64_t token = 0;             // For the agent. Zero if nobody can ask again.
  };
  using Action = std::function<Task<Result<Answer>>(Attempt)>;
  using Wake = std::function<Task<Result<>>(SandboxPtr)>;
  // Puts a request into words, for the error that shows two.
  using Describe = std::function<std::string(trajectory::Kind, std::string_view request)>;

  Steps(StateStore& store, Journal& journal, Wake wake)
      : store_(store), journal_(journal), wake_(std::move(wake)) {}

  void describe_with(Describe describe) { describe_ = std::move(describe); }
  void observe_with(StepObserver& observer) { observer_ = &observer; }
  void keep_with(StepKeeper& keeper) { keeper_ = &keeper; }

  Task<Result<StepResult>> perform(SandboxPtr sandbox, StepRequest& request, const Action& action);

  // The logged answer, or nothing if perform() would call its action.
  Task<Result<std::optional<StepResult>>> look_up(SandboxPtr sandbox, StepRequest& request);

  // Requests from earlier epochs are refused from now on. A `trainer` that is not zero cannot take
  // it from a higher one.
  Task<Result<uint64_t>> take_epoch(SandboxPtr sandbox, const std::string& claim,
                                    int64_t trainer = 0);

  Task<Result<>> wake(SandboxPtr sandbox) { return wake_(std::move(sandbox)); }

  // Refuses new steps, and waits for those that the next server could not rejoin.
  Task<> drain(Deadline deadline);

  trajectory::Secrets secrets_of(const Sandbox& sandbox) const {
    return {journal_.api_key(), sandbox.secret};
  }

 private:
  struct InFlight {
    const StepRequest* request;  // Valid until it has ended.
    Event ended;
  };

  bool is_kept(const Sandbox& sandbox) const {
    return keeper_ != nullptr && sandbox.record.description.durable;
  }
  Task<Result<StepResult>> perform_kept(SandboxPtr sandbox, StepRequest& request,
                                        const Action& action);
  Task<Result<StepResult>> perform_alone(SandboxPtr sandbox, StepRequest& request,
                                         const Action& action);
  Task<Result<std::optional<trajectory::Entry>>> find(SandboxPtr sandbox,
                                                      const StepRequest& request);
  Task<Result<uint64_t>> begin(SandboxPtr sandbox, const StepRequest& request);
  Task<Result<>> conclude(SandboxPtr sandbox, const StepRequest& request, uint64_t index,
                          const Result<Answer>& answer);
  Result<StepResult> replay(trajectory::Entry entry) const;
  Failure diverged(const Sandbox& sandbox, trajectory::Kind kind, std::string first,
                   const StepRequest& request) const;

  StateStore& store_;
  Journal& journal_;
  Wake wake_;
  StepObserver* observer_ = nullptr;
  StepKeeper* keeper_ = nullptr;
  Describe describe_ = [](trajectory::Kind, std::string_view request) { return quote(request); };
  bool draining_ = false;
  unsigned unrejoinable_ = 0;
  std::map<std::pair<int64_t, std::string>, std::shared_ptr<InFlight>> in_flight_;
  Workers readers_{"dsec-steps", 2};
};

Result<> check_epoch(const Sandbox& sandbox, uint64_t epoch);

// The error for a step that was sent with two requests. Long ones are cut to where they differ.
Failure diverged(std::string_view step, std::string_view first, std::string_view second);

}  // namespace dsec
