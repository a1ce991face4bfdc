// The id that a request has in its answer and in the logs of every node that it passes.
#pragma once

#include <string>
#include <string_view>

namespace dsec::http {

// A connection's header() always has one under this name. Its request() stays as it was sent.
constexpr std::string_view kRequestIdHeader = "X-Request-Id";

// The client's, if it is 1 to 128 letters, digits and "-_.:". Otherwise a new one.
std::string request_id_for(std::string_view offered);

}  // namespace dsec::http
