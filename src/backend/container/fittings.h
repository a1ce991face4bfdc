// What a container of dsec's own, such as the one around QEMU, has beyond a sandbox's.
#pragma once

#include "agent/protocol/startup.h"
#include "os/devices.h"

namespace dsec::container {

struct Fittings {
  struct Mount {
    Fd detached;
    std::string target;  // Made if it is missing.
  };

  // Starts its name, up to a dash. The cache takes all containers of a family for one reader.
  std::string family;
  protocol::Role role = protocol::Role::agent;
  std::vector<std::string> argv;
  std::vector<std::string> env;  // For the caller to put in its InstanceSpec.
  std::vector<Fd> descriptors;   // For the role's program, from protocol::kFirstPassedFd up.
  std::vector<Mount> mounts;
  bool drives_devices = false;  // Its seccomp filter lets drivers' ioctls through.
  bool pinned = true;           // To as many CPUs as its limit, and not just to a NUMA node.

  // These block, and the calling thread must be in the server's own mount namespace.
  Result<> add_host_path(const std::string& source, const std::string& target, bool writable);
  Result<> add_devices(std::span<const DeviceNode> nodes);  // Once.
};

}  // namespace dsec::container
