// Files and folders into and out of a sandbox, streamed in bounded memory.
#pragma once

#include "node/disk_guard.h"
#include "node/steps.h"

namespace dsec {

// Gives the next piece, valid until the next call. Empty at the end.
using PieceSource = std::function<Task<Result<std::string_view>>()>;

// Takes the next piece, which is empty at the end, and whether the answer is a replay.
using PieceSink = std::function<Task<Result<>>(std::string_view piece, bool replayed)>;

class Transfers {
 public:
  Transfers(Agents& agents, Steps& steps, DiskGuard& disk, const StateStore& store)
      : agents_(agents), steps_(steps), disk_(disk), store_(store) {}

  // Gives whether it was a replay.
  Task<Result<bool>> upload(SandboxPtr sandbox, const protocol::Transfer& request,
                            const std::string& step, const PieceSource& source);

  // With a step, the content is stored first and sent from there.
  Task<Result<>> download(SandboxPtr sandbox, const protocol::Transfer& request,
                          const std::string& step, const PieceSink& sink);

 private:
  Task<Result<AgentLink>> open(SandboxPtr sandbox, const protocol::Transfer& request);
  Task<Result<Answer>> send_in(SandboxPtr sandbox, const protocol::Transfer& request, bool hashed,
                               const PieceSource& source);
  Task<Result<>> read_out(SandboxPtr sandbox, const protocol::Transfer& request,
                          const PieceSink& sink);
  Task<Result<Answer>> store_content(SandboxPtr sandbox, const protocol::Transfer& request,
                                     uint64_t index);
  Task<Result<>> send_stored(const Sandbox& sandbox, const StepResult& result,
                             const PieceSink& sink);

  Agents& agents_;
  Steps& steps_;
  DiskGuard& disk_;
  const StateStore& store_;
  Workers files_{"dsec-files", 2};
};

}  // namespace dsec
