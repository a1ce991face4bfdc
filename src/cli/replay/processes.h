// The background processes of a replay. A log has the end of one only if someone read its output,
// so each gets about the time that it had before the next step.
#pragma once

#include <map>
#include <set>

#include "cli/log_entry.h"
#include "cli/replay/replica.h"
#include "cli/replay/verdict.h"

namespace dsec::cli {

// A time in the log, less all the pauses before it.
using LogTime = std::chrono::milliseconds;

class ReplayedProcesses {
 public:
  ReplayedProcesses(Replica& replica, Duration longest_wait)
      : replica_(replica), longest_wait_(longest_wait) {}

  // Until each has ended, or has had its time before `next`.
  Result<> wait_before(const LogEntry& next, LogTime now);

  Result<Reply> start(const LogEntry& entry, LogTime now);
  // Input, a signal, a resize or a kill, for a process that it knows.
  Result<Reply> control(const LogEntry& entry, LogTime now);
  // Waits for the end of a process that it knows.
  Result<Difference> compare_end(const LogEntry& entry, LogTime now);
  bool knows(const LogEntry& entry) const;
  bool any_running() const { return !running_.empty(); }

  // After a rollback, which ends them all and starts their numbers again.
  void forget();

 private:
  struct Running {
    // When it was last started, sent input or signalled: in the log, and in the replay.
    LogTime logged;
    Deadline replayed;
  };

  Deadline due(const LogEntry& next, LogTime now) const;
  Result<> drop_ended();
  Result<json::object> read_end(uint64_t id);
  Result<Reply> send_input(const std::string& id, const json::object& request);

  Replica& replica_;
  const Duration longest_wait_;
  std::map<uint64_t, uint64_t> id_for_logged_;
  std::map<uint64_t, Running> running_;
  std::set<uint64_t> terminals_;
  bool explained_ = false;
};

}  // namespace dsec::cli
