// The cgroup in which all of a sandbox's work runs, and the leaves that keep commands apart.
#pragma once

#include "agent/runtime/surroundings.h"

namespace dsec::agent {

struct Usage {
  uint64_t cpu_us = 0;
  std::optional<uint64_t> stalled_us;
};

// A v2 cgroup without controllers. No process can leave it, so it is what a timeout kills.
class Leaf {
 public:
  // What was used since the last call.
  Usage take_usage();
  bool populated() const;
  std::vector<pid_t> processes() const;
  void kill();
  // Waits for RCU, some 20 ms, so it is for rare occasions.
  Result<> move_in(pid_t pid) const;

 private:
  friend class Workload;

  std::string name_;
  Fd directory_;
  Usage counted_;
  bool killed_ = false;
};

class Workload {
 public:
  explicit Workload(const Surroundings& surroundings) : surroundings_(surroundings) {}

  const Surroundings& surroundings() const { return surroundings_; }

  Result<Leaf> take_leaf();
  // Its processes, if any, live on.
  void give_back(Leaf leaf);
  // Removes leaves that were given back with processes and have none now.
  void sweep();

  // As fork(). The child starts in the leaf, and must call confine() first.
  Result<pid_t> fork_into(const Leaf& leaf);
  Result<> confine() const;

  uint64_t oom_kills() const;
  void block_writes(bool blocked);
  void refresh_meminfo() const;

 private:
  const Surroundings& surroundings_;
  std::optional<Leaf> spare_;
  std::vector<std::string> retired_;
  uint64_t leaves_made_ = 0;
  uint64_t process_allowance_ = 0;
  bool writes_blocked_ = false;
};

}  // namespace dsec::agent
