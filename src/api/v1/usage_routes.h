// What the node and its sandboxes use.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// By name, for the OpenAPI document.
json::object usage_schemas();

}  // namespace dsec::api::v1
