// Serves a connection that speaks HTTP, one request at a time.
#pragma once

#include "network/gateway/services.h"

namespace dsec::network {

// With `secure`, the client's channel has the gateway's own TLS on it. `server` may be null.
// An error means that the sandbox must be told of a break, and not of an orderly end.
Task<Result<>> serve_web(Services& services, FlowPtr flow, Channel& client, bool secure,
                         ChannelPtr server);

}  // namespace dsec::network
