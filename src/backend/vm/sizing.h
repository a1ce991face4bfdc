// What hardware gives a sandbox its limits.
#pragma once

#include "backend/backend.h"
#include "backend/vm/hardware.h"

namespace dsec::vm {

// With no disk. The work gets all of the memory limit, so the guest's kernel gets more.
Hardware size_microvm(const Limits& limits, uint64_t mapped_bytes, unsigned host_cpus);

// With neither disk nor firmware. A system with no agent has just the limit.
Hardware size_full_vm(const Limits& limits, bool has_agent, unsigned host_cpus);

}  // namespace dsec::vm
