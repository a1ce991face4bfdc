// A request to /v1 whose bodies are streamed through functions.
#pragma once

#include "api/route.h"
#include "http/target.h"

namespace dsec::api::e2b::templates {

// As call_v1, for a body or an answer of any length. Either function may be empty.
Task<Result<>> stream_v1(const Call& call, std::string_view method, const http::Target& target,
                         const PieceSource& source,
                         const std::function<Result<>(std::string_view)>& sink);

}  // namespace dsec::api::e2b::templates
