// The schemas of projects, keys and nodes.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// By name, for the OpenAPI document.
json::object admin_schemas();

}  // namespace dsec::api::v1
