// Between SandboxFusion's messages and those of POST /v1/fncalls. It does no I/O.
#pragma once

#include <boost/json/object.hpp>

#include "base/result.h"
#include "http/server.h"

namespace dsec::api::sandbox_fusion {

// Without the image, the layers and wait_s.
Result<boost::json::object> fncall_for(std::string_view run_code);

// For a FnCall's result.
boost::json::object answer_for(const boost::json::object& result);

// verl retries on 504 alone, and takes any other failure for a wrong answer.
std::pair<http::Head, std::string> render_failure(const Error& error);

}  // namespace dsec::api::sandbox_fusion
