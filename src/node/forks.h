// Copies of a sandbox's files and history: forks, checkpoints, and going back to one.
//
// The changes are packed once, as a layer that stays on the node, and every copy shares it.
#pragma once

#include "node/packer.h"
#include "node/steps.h"

namespace dsec {

// These three are stored in wire form.
struct ForkRequest {
  uint64_t count = 1;
  std::string checkpoint;
  DSEC_WIRE(count, checkpoint)
};

struct Forked {
  std::vector<std::string> ids;
  DSEC_WIRE(ids)
};

struct Checkpointed {
  uint64_t size_bytes = 0;
  DSEC_WIRE(size_bytes)
};

class Forks {
 public:
  Forks(StateStore& store, Journal& journal, Sandboxes& sandboxes, Stacks& stacks, Packer& packer,
        Steps& steps)
      : store_(store),
        journal_(journal),
        sandboxes_(sandboxes),
        stacks_(stacks),
        packer_(packer),
        steps_(steps) {}

  // Makes all, or none. `deadline` is for finding room.
  Task<Result<Stepped<Forked>>> fork(SandboxPtr sandbox, const ForkRequest& request,
                                     const Step& step, Deadline deadline);

  Task<Result<Stepped<Checkpointed>>> checkpoint(SandboxPtr sandbox, const std::string& name,
                                                 const Step& step);
  Task<Result<>> drop_checkpoint(SandboxPtr sandbox, const std::string& name);

  // Gives whether it was a replay.
  Task<Result<bool>> roll_back(SandboxPtr sandbox, const std::string& checkpoint, const Step& step);

  // A checkpoint that has no name, no entry and no row.
  Task<Result<Checkpoint>> capture(SandboxPtr sandbox, uint64_t index);

 private:
  Result<> shorten(const Packed& packed, std::vector<Layer>& changes) const;
  Task<Result<Checkpoint>> open_checkpoint(SandboxPtr sandbox, const std::string& name);
  Task<Result<Answer>> make_forks(SandboxPtr sandbox, const ForkRequest& request,
                                  Steps::Attempt attempt, Deadline deadline);
  Task<Result<>> start_forks(SandboxPtr parent, const std::vector<SandboxPtr>& forks,
                             const Heritage& heritage, Deadline deadline);
  Task<Result<Answer>> keep_checkpoint(SandboxPtr sandbox, const std::string& name, uint64_t index);
  Task<Result<Answer>> go_back(SandboxPtr sandbox, const std::string& name, uint64_t index);

  StateStore& store_;
  Journal& journal_;
  Sandboxes& sandboxes_;
  Stacks& stacks_;
  Packer& packer_;
  Steps& steps_;
  Workers copiers_{"dsec-fork", 4};
};

}  // namespace dsec
