// Reads logs for export, off the event loop.
#pragma once

#include "node/journal.h"

namespace dsec {

class Trajectories {
 public:
  // Runs on another thread. It adds to the text.
  using Render = std::function<Result<>(const trajectory::Entry&, std::string& text)>;
  using Sink = std::function<Task<Result<>>(std::string_view)>;

  Trajectories(StateStore& store, Journal& journal) : store_(store), journal_(journal) {}

  // The entries that had begun at the call, from an index on. The sink gets all before a failure.
  Task<Result<>> stream(SandboxPtr sandbox, uint64_t from, const Render& render, const Sink& sink);

  Task<Result<trajectory::Entry>> entry(SandboxPtr sandbox, uint64_t index);

 private:
  Task<Result<trajectory::EntryReader>> open(SandboxPtr sandbox, uint64_t from);

  StateStore& store_;
  Journal& journal_;
  Workers readers_{"dsec-export", 2};
};

}  // namespace dsec
