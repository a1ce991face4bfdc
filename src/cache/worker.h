// The cache process proper: serves the kernel's reads and the server's requests.
#pragma once

#include "cache/open_counts.h"

namespace dsec::cache {

// What the supervisor holds, so that it outlasts any one worker.
struct Inheritance {
  std::string instance;
  int folder;
  int listener;
  int fuse_device;
  int settings;  // A file in memory with the latest Configure.
  std::vector<int> ready_fds;
  Pulse& pulse;
  OpenCounts& open_counts;
};

// Returns only with an error.
Result<> run_worker(const Inheritance& inheritance);

}  // namespace dsec::cache
