// Serves the web console's files. They hold no data, so they need no key.
#pragma once

#include "http/server.h"

namespace dsec::api::console {

// For /console and all under it, and for a browser that asks for /.
bool is_wanted(const http::Exchange& exchange);
Task<Result<>> serve(http::Exchange& exchange);

}  // namespace dsec::api::console
