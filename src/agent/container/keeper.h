// The process that holds the mount namespace of layers, so that the next server finds it and
// the host's own mount table stays untouched.
#pragma once

#include "agent/protocol/startup.h"

namespace dsec::agent {

// Returns only if it fails.
Result<> run_keeper(const protocol::Keep& request);

}  // namespace dsec::agent
