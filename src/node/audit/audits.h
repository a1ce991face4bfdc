// Decides when to gather evidence on a sandbox: after its steps, when asked, and as it stops.
#pragma once

#include "node/audit/looks.h"
#include "node/sandboxes.h"
#include "node/steps.h"

namespace dsec {

// Fails if the backend cannot keep them.
Result<> check_audit_rules(BackendKind kind, const audit::Rules& rules);

class Audits final : public StepObserver {
 public:
  Audits(StateStore& store, Backend& backend, Stacks& stacks, Sandboxes& sandboxes, Steps& steps,
         Findings& findings);

  // At start-up, and blocking.
  Result<> adopt();

  // Ends the set-up: its findings go, and its files become the baseline. Gives whether it was a
  // replay.
  Task<Result<bool>> begin(SandboxPtr sandbox, const audit::Rules& rules, const Step& step);

  // What its findings are known to lack, besides the gaps that are stored among them.
  std::vector<std::string> gaps(const Sandbox& sandbox) const;

  Task<> prepare(SandboxPtr sandbox, trajectory::Kind kind) override;
  void began(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index) override;
  void ended(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index,
             const Result<Answer>& answer) override;

 private:
  // Its watch is null if it has stopped, or if `make` is false and it has never had a step.
  Subject subject_of(const SandboxPtr& sandbox, bool make);
  Task<> look_when_allowed(Subject subject);
  Task<> catch_up(SandboxPtr sandbox);
  Task<> arm_canaries(const Subject& subject);
  Task<Result<Answer>> end_setup(SandboxPtr sandbox, const audit::Rules& added, uint64_t index);
  Task<Result<>> replace_baseline(const Subject& subject, const audit::Rules& rules,
                                  uint64_t index);
  void start_over(const SandboxPtr& sandbox, const std::string& checkpoint);
  Admission::LastLook close(const SandboxPtr& sandbox);
  Task<> look_last(Subject subject);
  Task<> change_rows(int64_t serial, std::vector<const char*> statements);

  StateStore& store_;
  Sandboxes& sandboxes_;
  Steps& steps_;
  Findings& findings_;
  Canaries canaries_;
  std::unordered_map<int64_t, WatchPtr> watches_;
  Looks looks_;
};

}  // namespace dsec
