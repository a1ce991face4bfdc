// Control messages on the event loop.
#pragma once

#include "async/stream.h"
#include "network/messages.h"

namespace dsec::network {

// The stream's socket is a non-blocking one for packets.
Task<Result<protocol::Envelope>> next_envelope(Stream& stream, Deadline deadline);

}  // namespace dsec::network
