// The agent proper: PID 1 of a sandbox. It takes the server's requests and reaps every orphan.
#pragma once

#include "agent/runtime/surroundings.h"

namespace dsec::agent {

// Returns only if it cannot start.
Result<> run_agent(Surroundings surroundings);

}  // namespace dsec::agent
