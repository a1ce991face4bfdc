// Keeps a store's faults from passing for a sandbox's own results. The kernel shows a failed read
// as EIO or SIGBUS, and a slow one as nothing at all, so the cache is asked what happened.
#pragma once

#include "async/workers.h"
#include "node/sandbox.h"
#include "node/stack.h"

namespace dsec {

struct Ending {
  bool timed_out = false;
  unsigned exit_code = 0;
  Duration wall{};
};

// Why the store may have brought that ending about. Empty if it is the command's own.
std::string store_blame(const Ending& ending, const cache::Trouble& trouble);

class StoreWatch {
 public:
  // store_unavailable if a command's result is not to be trusted. A read that failed in the
  // background, between commands, counts against the next to end.
  Task<Result<>> check(SandboxPtr sandbox, Deadline began, Ending ending);

  // The same for work that changes nothing.
  Task<Result<>> check_read(SandboxPtr sandbox, Deadline began);
  Task<Result<>> check_start(const Stack& stack, Deadline began);

  // The error, or store_unavailable in its place.
  Task<Error> explain(SandboxPtr sandbox, Deadline began, Error error);

  Task<bool> has_stalled(SandboxPtr sandbox, Deadline since);

 private:
  // Has the cache asked only if something has failed since `failures_since`, or with `waits`,
  // has waited.
  Task<cache::Trouble> ask(const Stack& stack, cache::Ask request, Deadline failures_since,
                           bool waits);
  Task<cache::Trouble> ask_about(SandboxPtr sandbox, Deadline began, bool waits);

  Workers askers_{"dsec-ask", 2};
};

}  // namespace dsec
