// Who is in the cluster: this node's lease, the roster that etcd gives, and the loss of others.
#pragma once

#include "cluster/mirror.h"
#include "cluster/roster.h"

namespace dsec::cluster {

class Membership {
 public:
  struct Hooks {
    // Ends all that this node has. The others have given it up, and it is about to join again.
    std::function<Task<>()> fence;
    std::function<Task<bool>(NodeId)> answers;
    std::function<void()> roster_changed;
  };

  Membership(Etcd& etcd, Mirror& mirror, const Settings& settings, const std::string& name,
             Profile profile, Hooks hooks);

  NodeId self() const { return self_.id; }
  const std::string& name() const { return self_.name; }
  const RosterPtr& roster() const { return roster_; }
  // Takes in every join and loss from before the call, if etcd answers.
  Task<Result<>> catch_up();
  // Also if it has been removed.
  std::optional<std::string> name_if_lost(NodeId id) const;
  // Whether a machine that was lost had this one's name, and so made ids like its own.
  bool has_replaced_another() const;

  // Takes a lease. It is name_exists if another node has this one's name.
  Task<Result<>> join();
  bool has_joined_before() const;
  bool is_leased() const { return Clock::now() < leased_until_ && !roster_->is_lost(self_.id); }
  Task<> keep_lease();
  Task<> watch_others();
  // Fails once the others may have given its keys and quotas to new homes.
  Result<> check_in_touch() const;
  Task<> stay_in_touch();

  // These give the revision of the change.
  Task<Result<int64_t>> set_scheduling(std::string name, Scheduling scheduling);
  Task<Result<int64_t>> forget(std::string name);

 private:
  void read_roster();
  Result<const Member*> find(const std::string& name) const;
  Task<Result<>> renew();
  Task<> suspect(Member member);

  Etcd& etcd_;
  Mirror& mirror_;
  Duration ttl_;
  Duration lost_after_;
  Member self_;
  Hooks hooks_;
  RosterPtr roster_;
  int64_t lease_ = 0;
  Deadline leased_until_ = Deadline::min();
  Deadline in_touch_at_ = Clock::now();
  std::map<NodeId, Deadline> silent_since_;
};

}  // namespace dsec::cluster
