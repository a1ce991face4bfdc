// What a connection's first bytes say of its protocol, and of the name that it asks for.
#pragma once

#include <string>

namespace dsec::network {

constexpr size_t kLongestOpening = 32 * 1024;

struct Opening {
  enum class Kind : uint8_t { incomplete, tls, http, other };

  Kind kind = Kind::incomplete;
  // Of TLS or HTTP: it is too long, or a server might read another name from it than we do.
  bool malformed = false;
  std::string host;  // As sent, without a port. Empty if it names none.

  // It is never incomplete past kLongestOpening bytes.
  static Opening parse(std::string_view bytes);
};

}  // namespace dsec::network
