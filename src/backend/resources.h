// What one instance takes of the host, as read and changed from outside it.
#pragma once

#include "backend/backend.h"

namespace dsec {

// The times only grow.
struct Reading {
  Deadline at;
  Duration cpu{};
  // While a CPU had threads of its waiting, and ran none of them. Nothing without PSI.
  std::optional<Duration> cpu_wait;
  Duration throttled{};  // By its own limit.
  Duration agent_cpu{};
  Duration memory_wait{};
  uint64_t limit_hits = 0;  // Of its own memory limit.
  uint64_t held_bytes = 0;  // All but file cache.
  unsigned cpus = 1;        // That it may run on.
  unsigned runnable = 0;    // Threads at this moment, so far as each could have a CPU.
  unsigned blocked = 0;
};

struct Footprint {
  Duration cpu{};
  uint64_t private_bytes = 0;  // In memory, and of no use to anyone else.
  uint64_t swapped_bytes = 0;
  uint64_t cache_bytes = 0;   // Of files that it was the first to read.
  uint64_t shared_bytes = 0;  // What its largest process maps of files.
  uint64_t oom_kills = 0;
};

// Any thread may call any method, and all but the last two block.
class Resources {
 public:
  virtual ~Resources() = default;

  virtual Reading read(bool count_threads) const = 0;
  virtual Footprint footprint() const = 0;

  // Puts the processes of one with InstanceSpec::shielded among those that the kernel kills first
  // when the node is out of memory, or takes them out again.
  virtual void expose(bool exposed) const = 0;

  // Takes what memory the kernel can, though its processes are not frozen. Gives whether nothing
  // is left.
  virtual bool doze(const std::atomic<bool>& cancelled) const = 0;
  // Removes its cgroups, if nothing is left in them. No work may start from then until rouse().
  virtual bool shed() const = 0;
  virtual Result<> rouse(const Limits& limits, Qos qos) const = 0;
  // Starts to read back what its processes had in memory before the last reclaim.
  virtual void prefetch() const = 0;
  virtual bool needs_rousing() const = 0;
  virtual bool can_prefetch() const = 0;
};

}  // namespace dsec
