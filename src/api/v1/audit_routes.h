// The fields and schemas of the audit.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// For a create, and for the end of its set-up.
Form audit_fields(audit::Rules& rules);

json::object audit_schemas();

}  // namespace dsec::api::v1
