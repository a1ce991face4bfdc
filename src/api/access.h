// Which routes each role may call. What a caller may see through them is the handlers' concern.
#pragma once

#include "api/route.h"

namespace dsec::api {

Result<> check_access(const auth::Caller& caller, const Route& route);

}  // namespace dsec::api
