// Remembers which reads failed or were late, so that no command is blamed for the store.
//
// Waiting is not lateness: every cold start waits, and a sandbox can make others wait by reading a
// lot. A read is late only as far as a working store cannot explain its wait.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "cache/messages.h"
#include "cache/timeline.h"

namespace dsec::cache {

// Whoever asked for a read.
struct Reader {
  uint32_t pid = 0;
  std::string sandbox;  // Empty: unknown, so it may be for anyone who has the layer.
  bool has_ended = false;
};

// The sandbox that a process's /proc/PID/cgroup names. Empty for any other process.
std::string sandbox_in(std::string_view cgroups);
Reader reader_with(uint32_t pid);

// Any thread may call any method.
class TroubleLog {
 public:
  struct Wait {
    LayerId layer;
    Reader reader;
    Deadline began;
    uint64_t received_before;
    Deadline fetch_began = kNever;
    bool fetch_failed = false;
    bool was_kept_waiting = false;  // It was late, and its process was still there.
  };
  using WaitPlace = std::list<Wait>::iterator;

  using IsAlive = std::function<bool(uint32_t pid)>;
  TroubleLog(Pulse& pulse, IsAlive is_alive);

  WaitPlace begin_wait(LayerId layer, Reader reader, Deadline now);
  void note_fetch(WaitPlace wait, bool failed, Deadline now);
  void note_received(uint64_t bytes, Deadline now);

  // Call it often for each wait. It also notices a process that gave up on a late read.
  Duration review(WaitPlace wait, Deadline now);

  // Both come before the reader learns of the outcome.
  void end_wait(WaitPlace wait, Deadline now);
  void note_failure(LayerId layer, const Reader& reader, std::string why, Deadline now);

  Trouble answer(const Ask& ask, Deadline now);

  // Forgets what no command can still overlap.
  void forget_before(Deadline time);

 private:
  struct Fault {
    Deadline at;
    std::string why;
    bool told = false;
  };

  Duration lateness(const Wait& wait, Deadline now) const;
  void check_abandoned(Wait& wait, Deadline now);
  void record(Fault& fault, std::string why, Deadline now);
  std::string failure_for(const Ask& ask);

  Pulse& pulse_;
  IsAlive is_alive_;
  const Deadline unknown_until_;  // An earlier worker's failures, whose they were nobody knows.
  std::mutex mutex_;
  std::list<Wait> waits_;
  uint64_t received_ = 0;
  Deadline last_received_;
  Deadline last_crowded_;
  std::map<LayerId, Timeline> late_;
  std::map<std::string, Timeline> waited_;
  std::map<LayerId, Fault> by_layer_;
  std::map<std::string, Fault> by_reader_;
};

// How many reads the kernel may have under way, for the whole node. More queue in the kernel.
constexpr uint16_t kMostReads = 65535;

}  // namespace dsec::cache
