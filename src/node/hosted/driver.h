// Runs one hosted rollout. Its sandboxes have keys and all it does in them is a step, so after a
// restart it runs again from the top, as a trainer would.
#pragma once

#include "node/commands.h"
#include "node/hosted/rollout_table.h"
#include "node/jobs.h"
#include "node/transfers.h"

namespace dsec {

class Verifiers;

class Driver {
 public:
  struct Parts {
    StateStore& store;
    Images& images;
    Sandboxes& sandboxes;
    Pauses& pauses;
    Commands& commands;
    Transfers& transfers;
    Jobs& jobs;
    Admission& admission;
    Verifiers& verifiers;
  };
  // Serves the worker on that listener, until what it gives is dropped.
  using OpenGateway = std::function<std::shared_ptr<void>(Fd, RolloutPtr)>;

  Driver(Parts parts, uint64_t max_sandboxes, std::string api_key);

  void serve_with(OpenGateway open_gateway) { open_gateway_ = std::move(open_gateway); }

  // Fails only for a name that is wrong, or a pair that can never fit.
  Task<Result<>> check(const Submission& submission, const std::string& job);

  // Ends with its sandboxes stopped.
  Task<RolloutStatus> drive(RolloutPtr rollout);

 private:
  Task<Result<Accounts::Credit>> wait_for_quota(RolloutPtr rollout);
  Task<Result<>> wait_for_turn(RolloutPtr rollout);
  Task<Result<Submission>> set_up(RolloutPtr rollout);
  Task<Result<SandboxPtr>> create(RolloutPtr rollout, const Description& description,
                                  bool is_worker);
  Task<Result<>> run(RolloutPtr rollout, Submission& submission, RolloutStatus& status);
  Task<Result<>> grade(SandboxPtr sandbox, const VerifyRequest& request, RolloutStatus& status);
  Task<Result<>> read_result(SandboxPtr worker, RolloutStatus& status);

  Parts parts_;
  RolloutTable table_;
  std::string api_key_;
  OpenGateway open_gateway_;
  // Were all to start at once, a node could fill up with halves of pairs.
  uint64_t most_starting_;
  uint64_t starting_ = 0;
  Gate turn_;
  // With memory requests, even a few halves could fill it.
  bool reserving_ = false;
  Gate turn_to_reserve_;
  // By project. Only the first in each line asks for quota.
  struct Line {
    bool is_asking = false;
    Gate gate;
  };
  std::map<std::string, Line> lines_;
  Workers listeners_{"dsec-gateway", 1};
};

}  // namespace dsec
