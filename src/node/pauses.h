// Holding a sandbox's work still: for a moment, or as a pause that outlives the server.
#pragma once

#include "node/agents.h"

namespace dsec {

class Pauses {
 public:
  Pauses(StateStore& store, Journal& journal, Backend& backend, Agents& agents)
      : store_(store), journal_(journal), backend_(backend), agents_(agents) {}

  // At start-up: makes the kernel and the agent agree with the sandbox's stored state.
  void adopt(const SandboxPtr& sandbox);

  // Each gives whether it changed the state. With `only`, a pause by another cause stays.
  Task<Result<bool>> pause(SandboxPtr sandbox, Cause cause);
  Task<Result<bool>> resume(SandboxPtr sandbox, Cause cause, bool only = false);

  Sandboxes& sandboxes() { return agents_.sandboxes(); }

  // Before new work. Does nothing to a sandbox that has stopped.
  Task<Result<>> wake(SandboxPtr sandbox);

  // Starts to take a paused sandbox's memory, unless that has been done. A resume calls it off.
  void reclaim(const SandboxPtr& sandbox);
  // Gives the bytes taken, or nothing if it is not done by then.
  static Task<std::optional<uint64_t>> until_reclaimed(SandboxPtr sandbox, Deadline deadline);

  // Within a Change. They freeze and thaw the work and the agent's clock, and store nothing. Call
  // the second even if the first fails.
  Task<Result<>> hold(SandboxPtr sandbox, Duration patience);
  Task<Result<>> release(SandboxPtr sandbox);
  // In place of release(), for one that may be paused.
  Task<> end_hold(SandboxPtr sandbox);

 private:
  Task<Result<>> rouse(SandboxPtr sandbox);
  void prefetch(const Sandbox& sandbox);
  Task<> settle(SandboxPtr sandbox);
  Task<Result<>> halt(SandboxPtr sandbox);
  Task<Result<>> go_on(SandboxPtr sandbox);
  Task<Result<>> freeze_guest(SandboxPtr sandbox, bool frozen);
  Task<Result<>> set_state(SandboxPtr sandbox, State state, Cause cause);
  Task<Result<>> hold_clock(SandboxPtr sandbox, bool held);
  Task<> take_memory(SandboxPtr sandbox, std::shared_ptr<Reclaim> reclaim);

  StateStore& store_;
  Journal& journal_;
  Backend& backend_;
  Agents& agents_;
  Workers freezers_{"dsec-freeze", 8};
  Workers prefetchers_{"dsec-prefetch", 2};
  Workers reclaimers_{"dsec-reclaim", std::clamp(std::thread::hardware_concurrency() / 8, 1U, 8U)};
};

}  // namespace dsec
