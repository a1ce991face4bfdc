// Leaves the host's mounts behind for a tiny root of the process's own.
#pragma once

#include <span>
#include <string>

#include "base/result.h"

namespace dsec::agent {

struct Carried {
  std::string from;  // On the host.
  std::string to;
  bool recursive = false;
  bool optional = false;
};

// Enters a new mount namespace whose root is a tmpfs that holds only /proc and what is carried.
Result<> enter_empty_root(std::span<const Carried> carried);

}  // namespace dsec::agent
