// A microVM's system: what its init sets up for any image, and then for one.
#pragma once

#include <map>

#include "agent/protocol/guest.h"
#include "agent/runtime/furnishing.h"

namespace dsec::agent {

Result<> start_micro_machine();

// The template had no disks, so the kernel is told to look. Gives "vda" or the like, by serial.
using Disks = std::map<std::string, std::string>;
Result<Disks> find_disks();

// Stacks the layers at kRootFolder.
Result<> mount_root(const protocol::Boot& request);

// For the first process of new PID and mount namespaces.
Result<PrivateFiles> enter_root(const protocol::Boot& request);

}  // namespace dsec::agent
