// Stores a sandbox's files as an image.
#pragma once

#include "node/stacks.h"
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
  DSEC_WIRE(name, digest, size_bytes)
};

class Snapshots {
 public:
  Snapshots(ImageStore& store, Stacks& stacks, Steps& steps, uint64_t disk_reserve_bytes)
      : store_(store), stacks_(stacks), steps_(steps), disk_reserve_bytes_(disk_reserve_bytes) {}

  // The sandbox stands still while its changes are packed, and runs on while they are stored.
  Task<Result<Stepped<Snapshot>>> take(SandboxPtr sandbox, const SnapshotRequest& request,
                                       const std::string& step);

 private:
  Task<Result<Answer>> pack_and_store(SandboxPtr sandbox, const SnapshotRequest& request);
  Task<Result<Layer>> pack(SandboxPtr sandbox, const Stack& stack, const SnapshotRequest& request,
                           int scratch);
  Result<Snapshot> store(Image image, const SnapshotRequest& request, int scratch);

  ImageStore& store_;
  Stacks& stacks_;
  Steps& steps_;
  uint64_t disk_reserve_bytes_;
  unsigned under_way_ = 0;
  const unsigned most_packing_ = std::clamp(std::thread::hardware_concurrency() / 2, 4U, 16U);
  unsigned packing_ = 0;
  Event pack_ended_;
  Workers packers_{"dsec-pack", most_packing_};
  Workers senders_{"dsec-snapshot", 16};
};

}  // namespace dsec
