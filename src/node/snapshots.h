// Stores a sandbox's files as an image.
#pragma once

#include "node/packer.h"
#include "node/steps.h"

namespace dsec {

struct SnapshotRequest {
  std::string name;
  bool replace = false;
  std::vector<std::string> exclude;
  bool keep_traces = false;
  DSEC_WIRE(name, replace, exclude, keep_traces)
};

// Stored in wire form.
struct Snapshot {
  std::string name;
  std::string digest;
  uint64_t size_bytes = 0;  // Of the new layer.
  std::vector<std::string> warnings;
  DSEC_WIRE(name, digest, size_bytes, warnings)
};

class Snapshots {
 public:
  Snapshots(ImageStore& store, Packer& packer, Steps& steps)
      : store_(store), packer_(packer), steps_(steps) {}

  // The sandbox stands still while its changes are packed, and runs on while they are stored.
  Task<Result<Stepped<Snapshot>>> take(SandboxPtr sandbox, const SnapshotRequest& request,
                                       const Step& step);

 private:
  Task<Result<Answer>> pack_and_store(SandboxPtr sandbox, const SnapshotRequest& request);
  Result<Snapshot> store(Image image, const SnapshotRequest& request, int scratch);

  ImageStore& store_;
  Packer& packer_;
  Steps& steps_;
  Workers senders_{"dsec-snapshot", 16};
};

}  // namespace dsec
