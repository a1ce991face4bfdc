// Runs a helper program so that nothing of it outlives the call, or the server.
#pragma once

#include <functional>
#include <vector>

#include "base/result.h"

namespace dsec::image {

struct Program {
  std::vector<std::string> argv;  // The first is looked up in PATH.
  int folder = -1;                // Where it starts.
  std::string secret;             // It reads this from kSecretPath, which no other user can.
};

constexpr const char* kSecretPath = "/proc/self/fd/3";

struct ProgramResult {
  bool succeeded = false;
  std::string output;  // The end of what it wrote, to either stream.
};

// Called about ten times a second with the end of the output. An error kills the program.
using Watcher = std::function<Result<>(std::string_view output)>;

// The program is PID 1 of its own PID and mount namespaces, so its children and mounts end with it.
Result<ProgramResult> run_program(const Program& program, const Watcher& watch);

}  // namespace dsec::image
