// Starts the agent in a VM, under the sandbox's limits.
#pragma once

#include "agent/guest/guest.h"
#include "agent/protocol/guest.h"

namespace dsec::agent {

Result<protocol::Done> boot(const Guest& guest, const protocol::Boot& request);

}  // namespace dsec::agent
