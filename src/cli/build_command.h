// dsec image build: runs buildah on the client's machine, and imports what it makes.
#pragma once

#include <optional>
#include <vector>

#include "base/result.h"

namespace dsec::cli {

class Api;

struct BuildOptions {
  std::string context, name;
  std::optional<std::string> file, target, authfile;
  std::vector<std::string> build_args;
  std::optional<int64_t> cache_size_mb;
  bool no_cache = false;
  bool replace = false;
  bool tls_verify = true;
};

// Gives the program's exit code.
Result<int> build_command(Api& api, const BuildOptions& options);

}  // namespace dsec::cli
