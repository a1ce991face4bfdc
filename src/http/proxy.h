// Passes a request, or a whole connection, on to a service that is not trusted.
#pragma once

#include "http/proxy_heads.h"
#include "http/upstream.h"

namespace dsec::http {

// Both bodies are streamed, at the same time if need be. A WebSocket goes on as a tunnel. An error
// after the answer has begun cuts the caller's connection.
Task<Result<>> proxy_request(Exchange& exchange, const ProxyRoute& route, Upstream& service);

// Switches to the protocol of that name, and carries bytes until both directions have ended.
Task<Result<>> proxy_bytes(Exchange& exchange, std::string_view protocol, Upstream& service);

// The same for a connection that has been switched. Each side may have sent bytes behind its head.
Task<Result<>> tunnel_bytes(Fd caller, Upstream& service, std::string from_caller,
                            std::string from_service);

}  // namespace dsec::http
