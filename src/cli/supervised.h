// Runs a program on the client's machine so that none of its processes or mounts outlives the call.
#pragma once

#include <unistd.h>

#include <vector>

#include "base/result.h"

namespace dsec::cli {

struct SupervisedProgram {
  std::vector<std::string> argv;  // The first is looked up in PATH.
  std::string temporary_folder;   // Its TMPDIR.
  int output = STDERR_FILENO;
  int errors = STDERR_FILENO;
  std::string folder = ".";  // Where it starts.
};

constexpr int kProgramMissing = 127;

// Gives its exit code. Once `interrupt` is readable it is killed, and the call fails with os_error
// ECANCELED; it is also killed if this process dies. The caller must have no other thread.
//
// Where the caller may make namespaces, it gets its own processes, mounts and a /dev without disks.
Result<int> run_supervised(const SupervisedProgram& program, int interrupt);

}  // namespace dsec::cli
