// The cgroup in which all of a sandbox's work runs, and the leaves that keep commands apart.
#pragma once

#include <functional>

#include "agent/runtime/surroundings.h"

namespace dsec::agent {

struct Usage {
  uint64_t cpu_us = 0;
};

// A v2 cgroup without controllers. No process can leave it, so it is what a timeout kills.
class Leaf {
 public:
  // What was used since the last call.
  Usage take_usage();
  bool populated() const;
  std::vector<pid_t> processes() const;
  void kill();
  // Keeps it from being used again: some kernels kill whatever is cloned into a cgroup that was
  // once killed, as the server may have done from outside.
  void spoil() { spoiled_ = true; }
  // Waits for RCU, some 20 ms, so it is for rare occasions.
  Result<> move_in(pid_t pid) const;

 private:
  friend class Workload;

  std::string name_;
  Fd directory_;
  Fd cpu_stat_;
  Usage counted_;
  bool spoiled_ = false;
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
  // The surroundings have new cgroups.
  void drop_spare() { spare_.reset(); }

  // Runs `body` in a child in the leaf. It must call confine() first. If `brief`, it soon execs
  // and neither allocates nor changes anything, so the child may borrow the agent's memory.
  Result<pid_t> start_in(Leaf& leaf, bool brief, const std::function<void()>& body);
  Result<> confine() const;

  uint64_t process_count() const;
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
