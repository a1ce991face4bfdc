// Making a sandbox, through the wait for room or for its image.
#pragma once

#include "cli/api_client.h"
#include "cli/commands.h"

namespace dsec::cli {

// Gives the id. `options.key` must be set, so that a retry cannot make a second sandbox.
Result<std::string> create_sandbox(Api& api, const SandboxOptions& options);

// The same for a create's body, which must have a key.
Result<std::string> create_from_body(Api& api, json::object body, std::optional<double> wait_s);

// Deletes the sandbox that a create with these options made, if it made one.
Result<> undo_create(Api& api, const SandboxOptions& options);

}  // namespace dsec::cli
