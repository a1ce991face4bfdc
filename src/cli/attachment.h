// A process in a sandbox, joined to this program's streams and signals as if it were local.
#pragma once

#include "cli/api_client.h"
#include "cli/commands.h"

namespace dsec::cli {

// Starts the process, and gives its exit code. If it cannot be followed to its end, it is killed.
Result<int> run_attached(Api& api, const std::string& sandbox, const ProcessOptions& options);

}  // namespace dsec::cli
