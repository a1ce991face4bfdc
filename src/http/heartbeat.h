// Keeps a client that gives up on silence waiting for its answer, with "100 Continue".
#pragma once

#include "http/server.h"

namespace dsec::http {

// It must be the outermost wrapper of a server's handlers. With zero, nothing is sent.
Handlers with_heartbeat(Handlers handlers, Duration interval);

}  // namespace dsec::http
