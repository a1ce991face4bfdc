// Makes a request happen once: its intent is stored before it starts, and its answer before
// anyone is told.
#pragma once

#include <map>

#include "async/event.h"
#include "node/state_store.h"

namespace dsec {

// How much a sandbox's stored answers may total.
constexpr uint64_t kHistoryLimit = kGiB;

struct StepRequest {
  std::string name;         // Empty: the request has no step, and is only counted.
  std::string fingerprint;  // What a repeat must match.
  // Whether the action is safe to call again for a step that has no stored answer, because the
  // agent knows whether it ran.
  bool rejoinable = false;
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
  bool stored = false;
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
    return fail(Code::internal, "a stored answer is damaged");
  }
  return stepped;
}

class Steps {
 public:
  struct Attempt {
    uint64_t index = 0;
    Deadline first_began = kNever;  // Of the attempt that this one rejoins, if any.
  };
  using Action = std::function<Task<Result<Answer>>(Attempt)>;

  explicit Steps(StateStore& store) : store_(store) {}

  Task<Result<StepResult>> perform(SandboxPtr sandbox, const StepRequest& request,
                                   const Action& action);

  // Refuses new steps, and waits for those that the next server could not rejoin.
  Task<> drain(Deadline deadline);

 private:
  struct InFlight {
    std::string fingerprint;
    Event ended;
  };

  struct Turn {
    StoredStep step;
    bool is_new = true;
  };

  Task<Result<StepResult>> perform_alone(SandboxPtr sandbox, const StepRequest& request,
                                         const Action& action);
  Result<Turn> begin(Sandbox& sandbox, const StepRequest& request,
                     const std::optional<Error>& gone);
  Result<> finish(Sandbox& sandbox, const std::string& name, const Result<Answer>& answer);

  StateStore& store_;
  bool draining_ = false;
  unsigned unrejoinable_ = 0;
  std::map<std::pair<int64_t, std::string>, std::shared_ptr<InFlight>> in_flight_;
};

Failure diverged(const std::string& step);

}  // namespace dsec
