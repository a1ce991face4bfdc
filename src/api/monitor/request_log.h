// A line in the server's log for each request that fails, or for every one.
#pragma once

#include "http/server.h"

namespace dsec::api::monitor {

enum class Logged { none, failed, all };

// The handlers are given a Trace. It also counts the errors that come before routing.
http::Handlers with_request_log(http::Handlers handlers, Logged logged);

}  // namespace dsec::api::monitor
