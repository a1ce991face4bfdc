// Remembers which reads failed or waited for the store, so that no command is blamed for them.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "cache/messages.h"

namespace dsec::cache {

// The sandbox that a process's /proc/PID/cgroup names. Empty for any other process.
std::string sandbox_in(std::string_view cgroups);

// Any thread may call any method.
class TroubleLog {
 public:
  explicit TroubleLog(Pulse& pulse);

  void begin_wait(LayerId layer, Deadline began);
  void end_wait(LayerId layer, Deadline began, Deadline now);

  // Before the reader learns of it. An empty reader is anyone who has the layer.
  void note_failure(LayerId layer, const std::string& reader, std::string why, Deadline now);

  Trouble answer(const Ask& ask, Deadline now);

  // Forgets what no command can still overlap.
  void forget_before(Deadline time);

 private:
  // From `began` to `ended`, some read waited for `waited` in all.
  struct Spell {
    Deadline began;
    Deadline ended;
    Duration waited;
    Duration longest;
  };

  struct Waits {
    std::multiset<Deadline> waiting;
    Deadline counted_until;
    std::deque<Spell> spells;
  };

  struct Fault {
    Deadline at;
    std::string why;
    bool told = false;
  };

  static void add_waits(const Waits& waits, Deadline since, Deadline now, Trouble& trouble);

  Pulse& pulse_;
  const Deadline unknown_until_;  // An earlier worker's failures, whose they were nobody knows.
  std::mutex mutex_;
  size_t waiting_ = 0;
  std::map<LayerId, Waits> waits_;
  std::map<LayerId, Fault> by_layer_;
  std::map<std::string, Fault> by_reader_;
};

}  // namespace dsec::cache
