// Repeats a script's entries in a sandbox, up to the first that differs.
#pragma once

#include "cli/replay/processes.h"
#include "cli/replay/script.h"
#include "cli/replay/transfers.h"

namespace dsec::cli {

struct Findings {
  std::string difference;  // Its whole report, or empty.
  uint64_t same = 0;
  uint64_t skipped = 0;
  uint64_t doubted = 0;    // Not repeated or compared exactly.
  uint64_t unwatched = 0;  // Background processes whose end is not in the log.
};

class Replayer {
 public:
  Replayer(Script& script, const LogEntry& create, Replica& replica, Duration process_wait)
      : script_(script),
        replica_(replica),
        longest_wait_(process_wait),
        processes_(replica, process_wait),
        transfers_(replica),
        is_vm_(text_at(create.request, "backend").ends_with("vm")),
        last_logged_(create.time()) {}

  // Goes on from the entry after the create.
  Result<Findings> run();

 private:
  void advance_clock(const LogEntry& entry);
  Result<Difference> take(const LogEntry& entry);
  Result<> keep_pace(const LogEntry& entry);
  Result<Observation> repeat(const LogEntry& entry);
  Result<Reply> send(const LogEntry& entry);
  Result<Reply> take_checkpoint(const LogEntry& entry);
  Result<> drop_checkpoint(const std::string& name);
  Result<Reply> roll_back(const std::string& name);
  Result<Reply> become_fork();
  Result<bool> overlapped(const LogEntry& entry);
  Result<std::string> report(const LogEntry& entry, const Difference& difference);

  Script& script_;
  Replica& replica_;
  Duration longest_wait_;
  ReplayedProcesses processes_;
  ReplayedTransfers transfers_;
  std::map<std::string, int64_t> checkpoints_;  // The replica's, with their entries' indexes.
  Findings findings_;
  std::string last_doubt_;
  LogTime now_{};
  LogTime paused_for_{};
  std::optional<std::chrono::milliseconds> paused_at_;
  LogTime busy_until_{};  // When the commands so far had all ended.
  bool is_vm_;
  // The last entry that was repeated: when it began in the log, and here.
  LogTime last_logged_;
  Deadline last_replayed_ = Clock::now();
  bool last_was_input_ = false;
};

}  // namespace dsec::cli
