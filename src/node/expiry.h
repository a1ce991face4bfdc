// Ends sandboxes whose time is up, and forgets those that ended long ago.
#pragma once

#include "node/pauses.h"

namespace dsec {

// Why the sandbox is due to be stopped, or none. For `lifetime` it may be paused instead.
StopReason overdue(const Sandbox& sandbox, Deadline now, int64_t unix_ms);

// What is absent stays as it is.
struct NewTimes {
  std::optional<uint64_t> lifetime_ms;  // From now.
  std::optional<bool> pauses;
  std::optional<uint64_t> paused_ttl_ms;
};

class Expiry {
 public:
  Expiry(Pauses& pauses, StateStore& store, Journal& journal, Backend& backend)
      : pauses_(pauses), store_(store), journal_(journal), backend_(backend) {}

  // Runs for as long as the loop does.
  Task<> watch();

  Task<Result<>> retime(SandboxPtr sandbox, NewTimes times);

 private:
  Task<> end_overdue();
  Task<> pause(SandboxPtr sandbox);

  Pauses& pauses_;
  StateStore& store_;
  Journal& journal_;
  Backend& backend_;
  std::set<SandboxPtr> pausing_;
};

}  // namespace dsec
