// How another API's request becomes one to /v1, with its caller's rights, on whichever node.
#pragma once

#include "api/route.h"
#include "http/target.h"

namespace dsec::api {

// For an exchange that is made in memory.
Task<Result<>> dispatch_as(const Call& outer, http::Exchange& exchange);

// `target` leaves out "v1". GET and DELETE send no body. A 204 gives an empty object.
Task<Result<json::object>> call_v1(const Call& call, std::string_view method,
                                   const http::Target& target, const json::object& body);

}  // namespace dsec::api
