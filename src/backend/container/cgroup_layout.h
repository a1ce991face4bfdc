// Finds where a machine keeps its cgroup controllers.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::container {

struct Hierarchy {
  std::string mount_point;
  std::string own_cgroup;  // The server's, from the mount point. Empty for the root.
  bool v2 = false;
  bool memory = false;
  bool cpu = false;
  bool pids = false;
};

// From the text of /proc/self/mountinfo and /proc/self/cgroup. The v2 tree comes first, and is
// taken to hold each controller that no v1 tree does.
Result<std::vector<Hierarchy>> find_hierarchies(std::string_view mountinfo,
                                                std::string_view memberships);

// This machine's, with the v2 controllers checked.
Result<std::vector<Hierarchy>> find_hierarchies();

// In a container, the root of the v2 tree may hold processes and so be unable to pass controllers
// down. The error then says how to move them.
Result<> check_root_is_free(const Hierarchy& hierarchy);

// Where sandboxes go unless the config says otherwise.
std::string default_parent(const Hierarchy& hierarchy);

}  // namespace dsec::container
