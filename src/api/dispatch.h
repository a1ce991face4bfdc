// What every listener does with a request: check its key, find its route, and render a failure.
#pragma once

#include "api/route.h"

namespace dsec::api {

// The path's parameters, if it fits the pattern.
std::optional<std::vector<std::string>> parameters_at(const http::Exchange& exchange,
                                                      std::string_view pattern);
bool is_at(const http::Exchange& exchange, std::string_view pattern);

// From an Authorization header.
Result<std::string_view> bearer_key(std::string_view header);

Task<Result<>> dispatch(Call& call);

std::pair<http::Head, std::string> render_error(const Error& error);

}  // namespace dsec::api
