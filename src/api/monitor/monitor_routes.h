// What an operator watches: the metrics, and the node's recent activity.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// By name, for the OpenAPI document.
json::object monitor_schemas();

}  // namespace dsec::api::v1
