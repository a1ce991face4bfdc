// Which node has each live durable rollout, as etcd has it. A key's revision is the owner's epoch.
#pragma once

#include "cluster/membership.h"
#include "node/durable/parts.h"

namespace dsec::cluster {

class Owners final : public Ownership {
 public:
  Owners(Etcd& etcd, Membership& membership) : etcd_(etcd), membership_(membership) {}

  bool is_leased() const override { return membership_.is_leased(); }
  Task<Result<>> take(std::string name) override;
  Task<Result<>> release(std::string name) override;

  // Nothing if it has none, or one that is lost.
  Task<Result<std::optional<NodeId>>> holder(std::string name);
  // For one that the store no longer has.
  Task<Result<>> forget(std::string name);

 private:
  Etcd& etcd_;
  Membership& membership_;
};

}  // namespace dsec::cluster
