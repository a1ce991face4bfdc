// What durable rollouts need of the node, and of the cluster.
#pragma once

#include "node/audit/findings.h"
#include "node/commands.h"
#include "node/forks.h"
#include "node/transfers.h"

namespace dsec {

// Which node has each durable rollout. `name` is a rollout_name.
class Ownership {
 public:
  virtual ~Ownership() = default;

  // Whether the cluster is sure to take this node for alive.
  virtual bool is_leased() const = 0;
  // no_capacity if another node that is not lost has it.
  virtual Task<Result<>> take(std::string name) = 0;
  // Does nothing unless this node has it.
  virtual Task<Result<>> release(std::string name) = 0;
};

struct DurableParts {
  const std::string& node_name;
  StateStore& store;
  Journal& journal;
  ImageStore& images;
  Stacks& stacks;
  Sandboxes& sandboxes;
  Agents& agents;
  Steps& steps;
  Commands& commands;
  Transfers& transfers;
  Forks& forks;
  Findings& findings;
  Pauses& pauses;
};

}  // namespace dsec
