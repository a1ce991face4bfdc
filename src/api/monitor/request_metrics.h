// Counts and times the requests that clients send to this process.
#pragma once

#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace prometheus {
struct MetricFamily;
}

namespace dsec::api {
struct Route;
}

namespace dsec::api::monitor {

// The route must be static, which bounds the labels.
void count_request(const Route& route, Duration duration, std::optional<Code> error);
// One that was refused before it had a route: for its key, its path or its method.
void count_unrouted(Code error);

std::vector<prometheus::MetricFamily> request_families();

}  // namespace dsec::api::monitor
