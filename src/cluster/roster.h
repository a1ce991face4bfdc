// The nodes of a cluster at one moment, and which of them is the home of each bucket of keys.
#pragma once

#include <memory>
#include <vector>

#include "agent/protocol/wire.h"

namespace dsec::cluster {

// The end of its sandboxes' ids, as a number.
using NodeId = uint32_t;
NodeId node_id_of(std::string_view name);

// What a node says of itself when it joins. Stored in wire form.
struct Profile {
  std::string url;
  std::string machine;
  std::string version;
  std::vector<std::string> labels;  // NAME=VALUE, sorted.
  bool overflow = false;
  bool has_vms = false;
  uint64_t gpus = 0;
  uint64_t max_sandboxes = 1;
  uint64_t capacity_bytes = 1;
  DSEC_WIRE(url, machine, version, labels, overflow, has_vms, gpus, max_sandboxes, capacity_bytes)
};

enum class Scheduling : uint8_t { open, cordoned, draining };
std::string_view name_of(Scheduling scheduling);

struct Member {
  std::string name;
  NodeId id = 0;
  Profile profile;
  bool has_lease = false;
  bool is_lost = false;
  int64_t since = 0;  // The view in which it last joined or was lost.
  Scheduling scheduling = Scheduling::open;

  bool takes_work() const { return has_lease && !is_lost && scheduling == Scheduling::open; }
};

class Roster {
 public:
  // `view` rises whenever a node joins or is lost, and is the same on all nodes that know of that.
  Roster(std::vector<Member> members, int64_t view);

  const std::vector<Member>& members() const { return members_; }  // By id.
  int64_t view() const { return view_; }
  const Member* find(NodeId id) const;
  // Also if it is not listed.
  bool is_lost(NodeId id) const;
  // Those that are not lost.
  std::vector<NodeId> standing() const;

  // By rendezvous hashing, so a change of members moves few buckets. Nothing if all are lost.
  std::optional<NodeId> home_of(size_t bucket) const;
  // Whether it is the home, and no other node can have been since that view.
  bool has_been_home(NodeId id, size_t bucket, int64_t view) const;

 private:
  std::vector<Member> members_;
  int64_t view_;
  mutable std::vector<const Member*> homes_;  // Filled as they are asked for.
};

using RosterPtr = std::shared_ptr<const Roster>;

// Spreads the bits of a number.
uint64_t mixed(uint64_t number);

}  // namespace dsec::cluster
