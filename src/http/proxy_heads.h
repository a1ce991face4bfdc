// What a proxy changes in the heads that it passes on. The service is hostile, and shares its
// origin with the API.
#pragma once

#include "http/parser.h"
#include "http/server.h"

namespace dsec::http {

// On each of the service's answers, and on nothing else. It cannot send a header of this family.
constexpr std::string_view kSourceHeader = "Dsec-Source";
// Carries the API key, and leaves Authorization free for the service.
constexpr std::string_view kKeyHeader = "Dsec-Key";

struct ProxyRoute {
  std::string
      prefix;  // The path at which the caller finds the service's root. It ends in no slash.
  std::string target;  // The rest of the caller's, as it was sent. It starts with a slash.
  uint16_t port = 0;
  std::string secret;           // No part of the head that has it is passed on.
  bool has_own_origin = false;  // It is reached by a host name of its own, so its pages may run.
};

// What follows that many segments of a request's target.
std::string target_after(std::string_view target, size_t segments);

bool asks_for_websocket(const MessageHead& request);
bool has_chunked_body(const MessageHead& message);

// For a connection that serves this one request. The body keeps its framing.
Result<std::string> head_for_service(const MessageHead& request, const ProxyRoute& route);

// With no framing. The status must be a final one, or 101.
Result<Head> head_for_caller(const MessageHead& answer, const ProxyRoute& route);

// The place as a path under the prefix. Nothing if it lies elsewhere: a client that followed it
// would take the key along, to another host or to another route of the API.
std::optional<std::string> confine_location(std::string_view location, const ProxyRoute& route);

}  // namespace dsec::http
