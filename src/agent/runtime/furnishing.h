// What makes an image a machine that commands can run on, in a container and in a microVM alike.
#pragma once

#include "agent/runtime/identity.h"
#include "os/fd.h"

namespace dsec::agent {

// The layer above every image: places to mount on, and the names of this machine.
Result<> make_skeleton(const std::string& root);

// Brings up the loopback, and lets any user ping and take any port.
Result<> start_loopback(std::string_view proc = "/proc");

// Makes the file `name`, and shows it read-only at `target`.
Result<Fd> cover_file(const std::string& target, const std::string& name, std::string_view text);

struct PrivateFiles {
  Fd meminfo;
  Fd shell_folder;
};

// Mounts a tmpfs at /private, and from it /dev/shm and /proc/meminfo.
Result<PrivateFiles> mount_private_files(uint64_t memory_bytes);

// Makes /tmp and the workdir where they are missing. Gives the user.
Result<User> complete_image(const std::string& user, const std::string& workdir);

}  // namespace dsec::agent
