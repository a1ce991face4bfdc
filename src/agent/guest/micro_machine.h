// A microVM's system: what its init sets up for any image, and then for one.
#pragma once

#include "agent/protocol/guest.h"
#include "agent/runtime/furnishing.h"

namespace dsec::agent {

Result<> start_micro_machine();

// The disks have changed since the template was saved, so the kernel looks at them anew.
Result<> rescan_disks();
// Gives "vda" or the like.
Result<std::string> find_disk(std::string_view serial);

// Stacks the layers at kRootFolder.
Result<> mount_root(const protocol::Boot& request);

// For the first process of new PID and mount namespaces.
Result<PrivateFiles> enter_root(const protocol::Boot& request);

}  // namespace dsec::agent
