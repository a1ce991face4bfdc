// Gives a whole request to a server's handlers, with no connection.
#pragma once

#include "http/link.h"
#include "http/server.h"

namespace dsec::http {

Task<Reply> answer_in_memory(const Handlers& handlers, const Message& message,
                             const std::function<bool()>& caller_gone);

}  // namespace dsec::http
