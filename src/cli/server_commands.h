// The commands that act on this machine's server. Each gives the program's exit code.
#pragma once

#include <cstdio>
#include <optional>
#include <string>

#include "base/result.h"

namespace dsec::cli {

struct ServeOptions {
  std::optional<std::string> state_dir, listen, config, node, store, etcd, advertise;
  std::optional<std::string> log_format, sandbox_fusion, sandbox_fusion_image;
};

int serve(const ServeOptions& options);
int down(const ServeOptions& options);
int doctor(const ServeOptions& options);

// Prints the error, if there is one, and gives the exit code.
inline int report_failure(const Result<>& result) {
  if (!result) {
    std::fprintf(stderr, "dsec: %s\n", result.error().message.c_str());
  }
  return result ? 0 : 1;
}

}  // namespace dsec::cli
