// HOST:PORT as text, and as socket addresses.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::http {

struct HostPort {
  std::string host;  // An IPv6 address is without its brackets.
  uint16_t port = 0;
};

Result<HostPort> parse_host_port(std::string_view text);

// Where a URL leads.
struct Origin {
  bool secure = false;
  std::string authority;
  HostPort server;
  std::string prefix;  // Its path, with no slash at the end.
};

// Takes http[s]://HOST[:PORT][/PREFIX].
Result<Origin> parse_origin(std::string_view url);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
};

// Blocks. IPv4 comes first, so that "localhost" is the same on every machine.
Result<std::vector<SocketAddress>> resolve(const HostPort& where);

bool is_loopback(const SocketAddress& address);

// The HOST:PORT at which this machine reaches a socket bound to `address`.
std::string local_name(const SocketAddress& address);

}  // namespace dsec::http
