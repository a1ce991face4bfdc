// Mounts, attached and detached. A path is resolved in the calling thread's mount namespace.
#pragma once

#include <sys/mount.h>

#include <string>

#include "os/fd.h"

namespace dsec {

Result<> mount_new(const char* type, const std::string& source, const std::string& target,
                   unsigned long flags, const std::string& options = {});

// With what is mounted beneath the source.
Result<> bind_mount(const std::string& source, const std::string& target);

// A copy of the mount at `path` that is attached nowhere. Closing it unused waits for RCU.
Result<Fd> clone_mount(const std::string& path, bool recursive = false);

// Attaches a detached mount, or moves an attached one, to `path` under `directory`.
Result<> attach_mount(int mount, int directory, const std::string& path);

// For the mount at `path` and all beneath it.
Result<> make_read_only(const std::string& path);

// Sets MOUNT_ATTR_ flags on one mount, and keeps mounts from spreading to it or from it.
Result<> restrict_mount(int mount, uint64_t flags);

// Shifts the owners of a detached mount's files as `user_namespace` maps ids.
Result<> map_mount_ids(int mount, int user_namespace);

// Makes the mount at `path` the root, and drops every other mount of the namespace.
Result<> pivot_into(const std::string& path);

struct LoopDevice {
  Fd device;  // The device frees itself once this is closed and nothing is mounted from it.
  std::string path;
};

// It reads past the page cache where the file allows.
Result<LoopDevice> attach_read_only_loop(int file);

}  // namespace dsec
