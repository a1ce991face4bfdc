// What a backend hands the agent: the sandbox's settings, and handles that have no path inside.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "agent/runtime/identity.h"
#include "os/fd.h"

namespace dsec::agent {

struct Surroundings {
  std::vector<std::string> env;
  std::vector<std::string> network_env;
  std::string workdir;
  std::string user;
  User first_user;  // What `user` meant at the start.
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
  uint32_t pids = 0;
  bool owns_kernel = false;  // In a VM, root keeps every capability.

  Fd listener;
  Fd work_cgroup;  // A v2 directory, in which the agent makes leaves.
  Fd oom_counter;  // Has a line "oom_kill N".
  Fd memory_stat;
  Fd pids_current;
  Fd meminfo;       // What /proc/meminfo shows.
  Fd shell_folder;  // For the FIFOs of persistent shells.
  std::vector<Fd> v1_tasks;

  // In the order of protocol::ActivateFd, from kWorkCgroup on.
  void take_cgroups(std::span<Fd> files) {
    v1_tasks.clear();
    Fd* const named[] = {&work_cgroup, &oom_counter, &memory_stat, &pids_current};
    for (size_t index = 0; index < files.size(); ++index) {
      (index < std::size(named) ? *named[index] : v1_tasks.emplace_back()) =
          std::move(files[index]);
    }
  }
};

}  // namespace dsec::agent
