// File and folder transfers. Each runs in a child, as the sandbox's user and under its limits,
// so the kernel checks every permission and the agent never waits for a file.
#pragma once

#include "agent/runtime/connection.h"
#include "agent/runtime/workload.h"

namespace dsec::agent {

// On success the child has taken over the connection.
Result<std::unique_ptr<Activity>> start_transfer(const protocol::Transfer& request,
                                                 Connection& connection, Workload& workload);

}  // namespace dsec::agent
