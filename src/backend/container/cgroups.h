// A server's cgroups. In each hierarchy:
//
//   dsec-HASH/keeper              the process that holds the layers' namespace
//   dsec-HASH/helpers             the cache of a shared store
//   dsec-HASH/sandboxes           the limit on all sandboxes together
//   dsec-HASH/sandboxes/agents    the launcher and every agent
//   dsec-HASH/sandboxes/NAME      one sandbox's work and its limits; in v2, a leaf for each command
#pragma once

#include "backend/container/cgroup_layout.h"
#include "backend/resources.h"

namespace dsec::container {

constexpr std::string_view kKeeperCgroup = "keeper";
constexpr std::string_view kHelpersCgroup = "helpers";
constexpr std::string_view kAgentsCgroup = "sandboxes/agents";

// Any thread may call any method.
class CgroupTree {
 public:
  // Finds the tree that an earlier server left, wherever that server ran, or else makes one.
  static Result<CgroupTree> open(int containers, const std::string& state_directory,
                                 const std::string& parent);

  // Sets the limits on all sandboxes together, and gives that on memory.
  Result<uint64_t> limit_all(std::optional<uint64_t> memory_reserve_bytes) const;
  // What all sandboxes hold that the kernel could not simply drop.
  uint64_t memory_held() const;
  double memory_stalled_share() const;

  // A descriptor for count_exhaustions(), which gives a number that changes whenever all
  // sandboxes together run out of memory. Pass it the last one.
  Result<Fd> watch_exhaustion() const;
  uint64_t count_exhaustions(const Fd& watch, uint64_t last_count) const;

  bool out_of_processes() const;

  // For the three named above. A process joins by writing "0" to each.
  Result<std::vector<Fd>> open_membership(std::string_view cgroup) const;
  std::vector<pid_t> members(std::string_view cgroup) const;

  // Gives the descriptors that Activate carries, from kWorkCgroup on. The cgroups may exist.
  Result<std::vector<Fd>> create(const std::string& name, uid_t owner) const;
  Result<> set_limits(const std::string& name, const Limits& limits, Qos qos) const;
  Result<> remove(const std::string& name) const;
  std::vector<std::string> names() const;

  uint64_t cpu_used_us(const std::string& name) const;
  std::vector<pid_t> processes(const std::string& name) const;
  // Threads too. Before Linux 6.1, only how many it has now.
  uint64_t most_processes(const std::string& name) const;
  bool is_populated(const std::string& name) const;
  // Whether it waited for a CPU through most of the last minute.
  bool is_starved(const std::string& name) const;
  bool has_hit_memory_limit(const std::string& name) const;
  void kill_work(const std::string& name) const;

  // These leave out what only /proc has.
  Reading read(const std::string& name) const;
  Footprint footprint(const std::string& name) const;
  std::vector<pid_t> threads(const std::string& name, size_t most) const;
  // Whether its cgroups could go without a charge being lost, or staying on as dying ones.
  bool is_empty(const std::string& name) const;

  // Blocks until every process has stopped.
  Result<> freeze(const std::string& name, Deadline deadline) const;
  void thaw(const std::string& name) const;
  // Only this puts its memory in swap, where the controller is v2's.
  uint64_t reclaim(const std::string& name, const std::atomic<bool>& cancelled) const;

  void kill_everything() const;
  Result<> remove_everything() const;

 private:
  static std::string path_of(const std::string& name, std::string_view file = {}) {
    return cat("sandboxes/", name, file.empty() ? "" : "/", file);
  }
  std::vector<std::string> leaves(const std::string& name) const;
  uint64_t memory_used(const std::string& name) const;

  struct Branch {
    Hierarchy hierarchy;
    Fd parent;
    Fd root;
  };

  const Branch& unified() const { return branches_.front(); }
  const Branch& with(bool Hierarchy::* controller) const;

  std::string root_name_;
  std::vector<Branch> branches_;
};

}  // namespace dsec::container
