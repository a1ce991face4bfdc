// The fields and schemas of the audit.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

json::object audit_schemas();

}  // namespace dsec::api::v1
