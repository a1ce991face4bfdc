// Moves a draining node's durable rollouts to others, and sweeps old ones out of the store.
#pragma once

#include "cluster/placement.h"
#include "node/sandbox.h"

namespace dsec {
class Durables;
}

namespace dsec::cluster {

class Mover {
 public:
  Mover(Durables& durables, Membership& membership, Placement& placement, Owners& owners,
        std::string api_key)
      : durables_(durables),
        membership_(membership),
        placement_(placement),
        owners_(owners),
        api_key_(std::move(api_key)) {}

  Task<> drain_when_told();
  Task<> sweep_in_turn();

  // Those that are live here, or on their way from here.
  size_t count_durable() const;

  // For one that was cut off here. Gives the id under which its rollout goes on.
  Task<Result<std::string>> resume(Record record);

 private:
  bool can_move(const Sandbox& sandbox) const;
  Task<> move(SandboxPtr sandbox);

  Durables& durables_;
  Membership& membership_;
  Placement& placement_;
  Owners& owners_;
  std::string api_key_;
  std::set<SandboxPtr> moving_;
};

}  // namespace dsec::cluster
