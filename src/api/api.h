// The HTTP face of a node: the key check, routing, and errors in the public form.
#pragma once

#include "http/server.h"
#include "node/node.h"

namespace dsec::api {

http::Handlers make_handlers(Node& node, const std::string& api_key);

}  // namespace dsec::api
