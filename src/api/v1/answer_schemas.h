// The schemas of whole answers, for the OpenAPI document.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// By name.
json::object answer_schemas();

}  // namespace dsec::api::v1
