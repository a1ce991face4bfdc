// Passes a request on to a trusted server, and its answer back, both unchanged.
#pragma once

#include "http/link.h"
#include "http/server.h"

namespace dsec::http {

// The request, without its body.
Message message_of(const Exchange& exchange);

// Streams both bodies. After a switch of protocols it carries bytes, until `still_there` fails.
// An error after the answer has begun cuts the caller's connection.
Task<Result<>> relay(Exchange& exchange, Message message, Link& link,
                     const std::function<Result<>()>& still_there);

}  // namespace dsec::http
