// The gateway process. It outlives the server, and is the only way out of any sandbox.
#pragma once

#include <string_view>

namespace dsec::network {

constexpr std::string_view kProcessArgument = "gateway-process";

// The whole of the program, when the server starts it with kProcessArgument.
int run_gateway();

}  // namespace dsec::network
