// The fork server. It is small, single-threaded and has a tiny mount table, so that a clone is
// cheap; each child becomes a container's agent without an exec, and shares these pages.
#pragma once

#include "agent/protocol/startup.h"

namespace dsec::agent {

// Returns when the server goes away. Containers live on.
Result<> run_launcher(const protocol::Launch& request);

}  // namespace dsec::agent
