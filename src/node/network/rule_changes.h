// Changing a live sandbox's network rules, as a step.
#pragma once

#include "node/network/networks.h"
#include "node/steps.h"

namespace dsec {

class RuleChanges {
 public:
  RuleChanges(StateStore& store, Networks& networks, Steps& steps)
      : store_(store), networks_(networks), steps_(steps) {}

  // When it returns, what the rules no longer allow has been cut. Gives whether it was a replay.
  Task<Result<bool>> change(SandboxPtr sandbox, const network::RuleTexts& rules, const Step& step);

 private:
  Task<Result<Answer>> apply(SandboxPtr sandbox, const network::RuleTexts& rules);

  StateStore& store_;
  Networks& networks_;
  Steps& steps_;
};

}  // namespace dsec
