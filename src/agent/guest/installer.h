// Looks into a full VM's disk, and puts the agent on it. This runs in a microVM, so the host's
// kernel never parses that disk.
#pragma once

#include "agent/protocol/guest.h"

namespace dsec::agent {

Result<protocol::Inspected> inspect_disk(const protocol::Inspect& request);

}  // namespace dsec::agent
