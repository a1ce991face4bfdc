// The process that holds the cache's FUSE connection, and keeps a worker serving it.
#pragma once

#include <string_view>

namespace dsec::cache {

// The first argument that makes the dsec binary this process.
constexpr std::string_view kProcessArgument = "cache-process";

// Gives the exit code.
int run_supervisor();

}  // namespace dsec::cache
