// Packs a sandbox's changes as a layer while it stands still, for snapshots and forks.
#pragma once

#include "image/snapshot.h"
#include "node/pauses.h"

namespace dsec {

struct Packed {
  StackPtr stack;  // The sandbox's. Its layers stay held, even if the sandbox stops.
  Layer layer;
  image::Scratch scratch;              // Has the layer. Removing it may block.
  std::vector<std::string> unmatched;  // The paths to leave out that left nothing out.
};

class Packer {
 public:
  enum class Over : uint8_t {
    image,  // The layer has what the sandbox inherited from forks too.
    stack,
    nothing,  // In place of a layer, the scratch folder has a saved VM. Only its size is given.
  };
  // Called while the sandbox stands still.
  using Meanwhile = std::function<Task<Result<>>()>;

  Packer(ImageStore& store, Stacks& stacks, Pauses& pauses, uint64_t disk_reserve_bytes)
      : store_(store), stacks_(stacks), pauses_(pauses), disk_reserve_bytes_(disk_reserve_bytes) {}

  Task<Result<Packed>> pack(SandboxPtr sandbox, const image::Omissions& omissions, Over over,
                            const Meanwhile* meanwhile = nullptr);

  uint64_t disk_reserve_bytes() const { return disk_reserve_bytes_; }

 private:
  Task<Result<Packed>> pack_still(SandboxPtr sandbox, const image::Omissions& omissions, Over over);
  Task<Result<Packed>> save_machine(SandboxPtr sandbox);
  Result<> read_changes(const Instance& instance, const image::OpenRoot& open_root,
                        const image::Omissions& omissions, Over over, Packed& packed);

  ImageStore& store_;
  Stacks& stacks_;
  Pauses& pauses_;
  uint64_t disk_reserve_bytes_;
  unsigned waiting_ = 0;
  const unsigned most_packing_ = std::clamp(std::thread::hardware_concurrency() / 2, 4U, 16U);
  unsigned packing_ = 0;
  Event pack_ended_;
  Workers packers_{"dsec-pack", most_packing_};
};

}  // namespace dsec
