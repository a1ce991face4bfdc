// How many sandboxes have ended since this process started.
#pragma once

#include <array>

#include "node/sandbox.h"

namespace dsec {

// Indexed by StopReason. Only the loop's thread touches it.
inline std::array<uint64_t, static_cast<size_t>(kLastStopReason) + 1> stop_counts{};

}  // namespace dsec
