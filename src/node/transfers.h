// Files and folders into and out of a sandbox, streamed in bounded memory.
#pragma once

#include "node/disk_guard.h"
#include "node/steps.h"
#include "trajectory/content.h"

namespace dsec {

// Gives the next piece, valid until the next call. Empty at the end.
using PieceSource = std::function<Task<Result<std::string_view>>()>;

// Takes the next piece, which is empty at the end, and whether the answer is a replay.
using PieceSink = std::function<Task<Result<>>(std::string_view piece, bool replayed)>;

class Transfers {
 public:
  Transfers(Agents& agents, Steps& steps, DiskGuard& disk, const Journal& journal)
      : agents_(agents), steps_(steps), disk_(disk), journal_(journal) {}

  // Gives whether it was a replay.
  Task<Result<bool>> upload(SandboxPtr sandbox, const protocol::Transfer& request, const Step& step,
                            const PieceSource& source);

  // With a step, the content is stored first and sent from there, and may be `most` bytes long.
  Task<Result<>> download(SandboxPtr sandbox, const protocol::Transfer& request, const Step& step,
                          const PieceSink& sink, uint64_t most = UINT64_MAX);

  // What a transfer's entry has kept. With `exact`, the API key is put back.
  Task<Result<>> send_kept(int64_t serial, const Stepped<trajectory::Content>& content, bool exact,
                           const PieceSink& sink);

  // These two log nothing, and wake nothing.
  Task<Result<>> send_in(SandboxPtr sandbox, const protocol::Transfer& request,
                         const PieceSource& source);
  Task<Result<>> read_out(SandboxPtr sandbox, const protocol::Transfer& request,
                          const PieceSink& sink);

 private:
  Task<Result<AgentLink>> open(SandboxPtr sandbox, const protocol::Transfer& request);
  Task<Result<Answer>> write_logged(SandboxPtr sandbox, const protocol::Transfer& request,
                                    const Step& step, uint64_t index, const PieceSource& source);
  Task<Result<Answer>> read_logged(SandboxPtr sandbox, const protocol::Transfer& request,
                                   uint64_t index, const PieceSink* direct, uint64_t most);
  trajectory::ContentWriter writer_for(const Sandbox& sandbox, uint64_t index) const;
  Task<Result<>> add(trajectory::ContentWriter& writer, std::string_view piece);
  Task<Result<Answer>> finish(trajectory::ContentWriter& writer);
  Task<> drop(trajectory::ContentWriter& writer);

  Agents& agents_;
  Steps& steps_;
  DiskGuard& disk_;
  const Journal& journal_;
  Workers files_{"dsec-files", 2};
};

}  // namespace dsec
