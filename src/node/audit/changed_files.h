// A live sandbox's changed files, read from outside it while it runs.
#pragma once

#include "audit/changes.h"
#include "node/sandbox.h"
#include "node/stacks.h"

namespace dsec {

// It is no step: the sandbox is not woken, and nothing is logged.
Task<Result<audit::ChangedPaths>> changed_files(const Stacks& stacks, SandboxPtr sandbox,
                                                size_t most);

}  // namespace dsec
