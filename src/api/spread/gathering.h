// The requests that span a cluster, and how their nodes' answers become one.
#pragma once

#include "api/spread/asking.h"

namespace dsec::api {

using Gathering = Task<Result<>> (*)(Call&);

// Null for a route that one node answers alone.
Gathering gathering_for(const Route& route);

}  // namespace dsec::api
