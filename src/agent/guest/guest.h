// The first process of dsec in a VM. It runs the relay, and forks for each control request.
#pragma once

#include <string>

#include "os/fd.h"

namespace dsec::agent {

enum class GuestKind : uint8_t {
  micro,  // It is the kernel's init, and builds the root from layers.
  full,   // It is a service of the disk's own system.
};

struct Guest {
  GuestKind kind = GuestKind::micro;
  Fd cgroup;  // Has the child `work`, once the agent runs.
};

const std::string kAgentSocket = "/run/dsec/agent.sock";

// A microVM's own disk, and the overlay that is the sandbox's root.
const std::string kOwnDiskFolder = "/disk";
const std::string kRootFolder = "/stage";

// Returns only if it fails.
Result<> run_guest(GuestKind kind);

}  // namespace dsec::agent
