// All that a call can write to, and whether anything of it is left.
#pragma once

#include "agent/protocol/calls.h"
#include "os/fd.h"

namespace dsec::agent {

class Scratch {
 public:
  // Mounts the writable folders, and makes all else read-only.
  static Result<Scratch> mount(uint64_t size_bytes);

  Result<> place(const std::vector<protocol::File>& files) const;

  // The regular files that match, in the call's folder itself. The call must be over.
  Result<std::vector<protocol::File>> collect(const std::vector<std::string>& patterns) const;

  // Empties the folders. The first time, it also notes what the kernel holds for the worker
  // itself; after that it fails if there is more, since not all of that can be removed.
  Result<> wipe();

 private:
  std::string kernel_objects() const;

  std::vector<Fd> folders_;  // The first is the call's.
  Fd socket_counts_;
  std::string own_objects_;
};

}  // namespace dsec::agent
