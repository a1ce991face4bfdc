// Starts the static dsec-agent that this binary carries.
#pragma once

#include "agent/protocol/startup.h"

namespace dsec::container {

// Any thread may call any method, whatever mount namespace it is in.
class AgentBinary {
 public:
  // The calling thread's mount namespace is the one that the processes start in.
  static Result<AgentBinary> load();
  static std::string_view bytes();

  // Starts it in the given cgroups, apart from the server's session and not as its child, and
  // waits until it has taken `role`, an encoded Keep or Launch. Gives its control socket.
  Result<Fd> start(const std::vector<Fd>& cgroups, std::string_view role) const;

 private:
  Fd program_;
  Fd mount_namespace_;
};

}  // namespace dsec::container
