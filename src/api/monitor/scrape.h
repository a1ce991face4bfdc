// The node's metrics, in Prometheus's text format.
#pragma once

#include "api/route.h"

namespace dsec::api::monitor {

// It reads nothing of any one sandbox's from the kernel.
Task<std::string> scrape(Call& call);

}  // namespace dsec::api::monitor
