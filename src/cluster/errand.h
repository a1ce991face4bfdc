// Why one node sends a request to another. It travels in wire form, in one header.
#pragma once

#include "cluster/placer.h"

namespace dsec {
struct Description;
}

namespace dsec::cluster {

// What placement knows of a create, a FnCall or a hosted rollout.
struct Order {
  Demand demand;
  std::string job;
  std::string key;
  uint64_t hash = 0;  // A key_hash. Zero: any node will do.
  bool is_durable = false;
  uint64_t wait_ms = 0;
  bool only_resumes = false;  // As in CreateRequest.
  DSEC_WIRE(demand, job, key, hash, is_durable, wait_ms, only_resumes)
};

Order order_for(const Description& description, const std::string& job, const std::string& key,
                Duration wait);

struct Errand {
  enum class Role : uint8_t {
    here,   // Carry it out on this node, and on no other.
    home,   // This is the home of the order's key, and finds it a node.
    offer,  // Take the order, or refuse it.
  };

  Role role = Role::here;
  NodeId from = 0;
  Order order;
  uint64_t ballot = 0;    // Of an offer from a home.
  bool may_queue = true;  // As in CreateRequest.
  uint64_t trainer = 0;   // Of a job's lease, as the first node numbered it.
  DSEC_WIRE(role, from, order, ballot, may_queue, trainer)
};

}  // namespace dsec::cluster
