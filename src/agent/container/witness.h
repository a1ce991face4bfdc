// The process that counts containers' denied system calls. It owes nothing to the server, so the
// calls are answered and counted while that is down.
#pragma once

#include "agent/protocol/startup.h"

namespace dsec::agent {

// To go before a seccomp program. They pass the witnessed calls to a listener, and leave the rest.
std::string witness_instructions();

Result<> run_witness();

}  // namespace dsec::agent
