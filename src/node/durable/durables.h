// The life of durable rollouts on one node: taking one, keeping its steps, and letting it go.
#pragma once

#include "node/durable/shipper.h"

namespace dsec {

class Durables final : public Durability, public StepKeeper {
 public:
  // A checkpoint is due after that much time in commands. Zero: never.
  Durables(DurableParts parts, Ownership& ownership, Duration checkpoint_every);

  Task<Result<Created>> establish(const CreateRequest& request) override;
  void stopped(const SandboxPtr& sandbox) override;

  Task<Result<StepResult>> see_through(SandboxPtr sandbox, const StepRequest& request,
                                       const Work& work) override;
  Task<Result<>> until_owned(SandboxPtr sandbox) override;
  Task<Result<>> ship(SandboxPtr sandbox) override;

  // Ends it as `moved` between two steps, with all of it in the store, and free for any node.
  Task<Result<>> hand_over(SandboxPtr sandbox);

  // Whether another sandbox has gone on from this one, and so has all of its log.
  Task<Result<bool>> has_successor(const Record& record);

  bool is_establishing(const std::string& name) const { return establishing_.contains(name); }
  size_t establishing() const { return establishing_.size(); }
  std::vector<SandboxPtr> live() const;

  // How long the store keeps a rollout after its last segment.
  Duration retention() const;
  Task<Result<std::vector<std::string>>> sweep(unsigned shard);
  // Keeps idle ones from being swept.
  Task<> keep_house();

 private:
  struct Establishment {
    Result<Created> result;
    Event ended;
  };

  Task<> run_establishment(CreateRequest request, std::shared_ptr<Establishment> establishment);
  Task<Result<Created>> start_or_restore(const CreateRequest& request, const std::string& name);
  Task<> wind_up(SandboxPtr sandbox);
  void note_step(Sandbox& sandbox, const StepRequest& request, const StepResult& result,
                 bool was_alone);
  Task<> take_point(SandboxPtr sandbox, Deadline quiet_by);

  DurableParts parts_;
  Ownership& ownership_;
  Duration checkpoint_every_;
  Shipper shipper_;
  std::map<std::string, std::shared_ptr<Establishment>> establishing_;
};

}  // namespace dsec
