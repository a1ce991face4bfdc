// A sandbox's background processes, found by the pids that E2B calls them by.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b {

// The latest that has had the pid.
Task<Result<protocol::ProcessState>> process_with(Node& node, SandboxPtr sandbox, int64_t pid);

// What each of them was started with, by id. It reads the sandbox's whole log.
Task<Result<std::map<uint32_t, protocol::Start>>> starts_of(
    Node& node, SandboxPtr sandbox, std::span<const protocol::ProcessState> processes);

}  // namespace dsec::api::e2b
