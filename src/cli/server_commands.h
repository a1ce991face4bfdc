// The commands that act on this machine's server. Each gives the program's exit code.
#pragma once

#include <optional>
#include <string>

namespace dsec::cli {

struct ServeOptions {
  std::optional<std::string> state_dir, listen, config, node;
};

int serve(const ServeOptions& options);
int down(const ServeOptions& options);
int doctor(const ServeOptions& options);

}  // namespace dsec::cli
