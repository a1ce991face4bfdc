// One node's part in a cluster: the pieces, and the routes under /peer that join them to other
// nodes'.
#pragma once

#include "cluster/identity.h"
#include "cluster/intake.h"
#include "cluster/mover.h"
#include "cluster/quota_keeper.h"
#include "cluster/shared_records.h"

namespace dsec::cluster {

// What a node needs of its cluster before it can open.
struct Foothold {
  std::unique_ptr<Etcd> etcd;
  Identity identity;
  std::unique_ptr<Mirror> mirror;
  std::unique_ptr<SharedRecords> records;
};

// Blocks.
Result<Foothold> gain_foothold(const Settings& settings, const StoreAddress& store,
                               const std::string& state_directory, const Founder& founder);

class Cluster {
 public:
  Cluster(const Settings& settings, Foothold& foothold, Node& node, std::shared_ptr<http::Tls> tls);
  ~Cluster();

  // Once the node serves with these handlers. If etcd is away, it joins when that is back.
  Task<Result<>> start(http::Handlers handlers);

  // Gives the body of the answer to a route under /peer.
  Task<Result<std::string>> answer_peer(const std::string& route, const std::string& request);

  // Returns when every node that answers knows of that change in etcd.
  Task<> announce(int64_t revision);

  Membership& membership() { return membership_; }
  Peers& peers() { return peers_; }
  Placement& placement() { return placement_; }
  Intake& intake() { return intake_; }
  Event& started() { return started_; }
  Mover& mover() { return mover_; }
  Durables& durables() { return *durables_; }

 private:
  Membership::Hooks hooks();
  Task<> fence();
  Task<> learn_jobs(bool was_lost);

  Node& node_;
  Mirror& mirror_;
  Membership membership_;
  Peers peers_;
  Owners owners_;
  std::unique_ptr<Durables> durables_;
  Homes homes_;
  Intake intake_;
  Placement placement_;
  QuotaKeeper quotas_;
  Mover mover_;
  Event started_;
};

}  // namespace dsec::cluster
