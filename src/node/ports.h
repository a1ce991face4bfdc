// Connections from outside to TCP ports on a sandbox's loopback. They are not steps, and not
// logged.
#pragma once

#include <map>

#include "http/upstream.h"
#include "node/node.h"

namespace dsec {

class Ports {
 public:
  Ports(const PortPolicy& policy, Pauses& pauses) : policy_(policy), pauses_(pauses) {}

  // To 127.0.0.1, or else ::1. It resumes a paused sandbox, as does every later write. The sandbox
  // is not idle while the connection is watched, and a stop or a rollback cuts it.
  Task<Result<std::unique_ptr<http::Upstream>>> connect(SandboxPtr sandbox, uint16_t port);

 private:
  class Link;

  // Holds one of the node's connections, and of the sandbox's, while it lives.
  Result<std::shared_ptr<void>> take_place(const std::string& id);
  Task<Result<Fd>> dial(std::shared_ptr<Instance> instance, uint16_t port);
  Task<Result<Fd>> dial_container(const Instance& instance, int family, uint16_t port);

  const PortPolicy& policy_;
  Pauses& pauses_;
  std::map<std::string, unsigned> open_by_sandbox_;
  unsigned open_ = 0;
  Workers makers_{"dsec-ports", 2};
};

}  // namespace dsec
