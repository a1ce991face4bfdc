// The writes and reads of a replay.
#pragma once

#include "cli/replay/replica.h"
#include "cli/replay/verdict.h"
#include "cli/tar.h"

namespace dsec::cli {

struct Observation {
  Difference difference;
  std::string doubt;  // Why this step was not repeated or compared exactly, if it was not.
};

class ReplayedTransfers {
 public:
  explicit ReplayedTransfers(Replica& replica)
      : replica_(replica), contents_(replica.api().another(replica.api().interrupt())) {}

  Result<Observation> write(const LogEntry& entry);
  Result<Observation> read(const LogEntry& entry);

 private:
  Call call_for(const LogEntry& entry) const;
  // Empty if the log has no content, or this server does not have that log.
  Result<ByteSource> open_content(const LogEntry& entry);
  Result<Observation> compare_file(const LogEntry& entry);
  Result<Observation> compare_folder(const LogEntry& entry);

  Replica& replica_;
  Api contents_;  // A second connection, so that content can flow from the log into the sandbox.
};

}  // namespace dsec::cli
