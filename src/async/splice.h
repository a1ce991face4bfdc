// Joins two sockets.
#pragma once

#include "async/stream.h"

namespace dsec {

// Copies both ways until either ends, or takes nothing for a minute.
Task<> splice_streams(Fd first, Fd second);

}  // namespace dsec
