// E2B's control API, its in-sandbox API ("envd") and its way to ports, on the one listener.
#pragma once

#include "api/route.h"

namespace dsec::api::e2b {

bool is_wanted(const http::Exchange& exchange);

// Checks its own credentials, and answers a failure in E2B's form.
Task<Result<>> serve(Call& call);

}  // namespace dsec::api::e2b
