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
  Task<Result<>> check_command(SandboxPtr sandbox, Deadline began, Ending ending);

  // The same for a background process. It is judged once, when it is first seen to have ended.
  Task<Result<>> check_process(SandboxPtr sandbox, uint32_t id, Ending ending);

  // The same for a FnCall, and for all that its worker has read since `unasked_since`.
  Task<Result<>> check_call(const Stack& stack, std::string reader, Deadline began,
                            Deadline unasked_since, Ending ending);

  // The same for work that changes nothing.
  Task<Result<>> check_read(SandboxPtr sandbox, Deadline began);
  Task<Result<>> check_start(const Stack& stack, Deadline began, std::string reader = {});

  // The error, or store_unavailable in its place.
  Task<Error> explain(SandboxPtr sandbox, Deadline began, Error error);

  // For how long some read of that reader's has been waiting for the store.
  Task<Duration> waited(StackPtr stack, std::string reader, Deadline since);
  Task<bool> has_stalled(SandboxPtr sandbox, Deadline since);

 private:
  // The cache is asked only if some read on the node has waited or failed.
  Task<cache::Trouble> ask(const Stack& stack, cache::Ask request);
  Task<cache::Trouble> ask_about(SandboxPtr sandbox, Deadline began,
                                 std::optional<Deadline> unasked_since = std::nullopt);

  Workers askers_{"dsec-ask", 2};
};

}  // namespace dsec
