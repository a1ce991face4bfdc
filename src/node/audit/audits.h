// Gathers evidence around each step.
#pragma once

#include "node/audit/findings.h"
#include "node/steps.h"

namespace dsec {

class Audits final : public StepObserver {
 public:
  Audits(Findings& findings, Steps& steps) : findings_(findings) { steps.observe_with(*this); }

  Task<> prepare(SandboxPtr, trajectory::Kind) override { co_return; }
  void began(const SandboxPtr& sandbox, const StepRequest& request, uint64_t index) override {
    if (is_act(request.kind)) {
      findings_.note_began(*sandbox, index, request.step.name);
    }
  }
  void ended(const SandboxPtr& sandbox, const StepRequest&, uint64_t index,
             const Result<Answer>&) override {
    findings_.note_ended(*sandbox, index);
  }

 private:
  Findings& findings_;
};

}  // namespace dsec
