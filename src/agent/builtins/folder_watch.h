// Prints the changes in a folder as JSON Lines of {change, name, entry}.
#pragma once

#include "base/result.h"

namespace dsec::agent {

struct WatchOptions {
  bool recursive = false;
  bool with_entries = false;
  bool polled = false;  // Changes are held until something comes on standard input.
};

// An empty line says that it has begun, and ends each answer to a poll. Returns only on failure.
Result<> watch_folder(const std::string& path, WatchOptions options);

}  // namespace dsec::agent
