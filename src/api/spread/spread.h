// Takes a request to the node that must carry it out, or to all of them.
#pragma once

#include "api/route.h"

namespace dsec::api {

Task<Result<>> spread(Call& call, const Route& route);

}  // namespace dsec::api
