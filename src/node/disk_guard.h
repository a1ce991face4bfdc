// Enforces disk limits without file system quotas. It polls the node's free space, not the
// sandboxes, and measures one only when the node has grown by as much as that one had left.
#pragma once

#include "node/agents.h"
#include "node/disk_gauge.h"

namespace dsec {

enum class DiskAction : uint8_t { allow, block_writes, kill_processes, stop_sandbox };

DiskAction judge_disk(uint64_t bytes, uint64_t limit, const DiskUse& before, bool node_is_short);

class DiskGuard {
 public:
  DiskGuard(DiskGauge& gauge, Sandboxes& sandboxes, Agents& agents, uint64_t node_reserve_bytes)
      : gauge_(gauge), sandboxes_(sandboxes), agents_(agents), node_reserve_(node_reserve_bytes) {}

  // Runs for as long as the loop does.
  Task<> watch();

  // Call it before new work, so that a sandbox that has made room can write again at once.
  Task<> before_work(SandboxPtr sandbox);

  // Whether a failure since then may be down to the node's disk, and not the sandbox's limit.
  // Without `look_again` it goes by what the watcher has seen.
  Task<bool> node_was_full(SandboxPtr sandbox, Deadline since, bool look_again);

  bool node_is_short() { return gauge_.sample() < node_reserve_; }

 private:
  void sweep(bool thorough);
  Task<> measure_for_sweep(SandboxPtr sandbox);
  Task<> measure(SandboxPtr sandbox);

  DiskGauge& gauge_;
  Sandboxes& sandboxes_;
  Agents& agents_;
  uint64_t node_reserve_;
  Deadline alert_until_;
  Workers measurers_{"dsec-disk", 2};
};

}  // namespace dsec
