#include "http/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>

#include "base/scope_exit.h"

namespace dsec::http {
namespace {

const sockaddr_in& as_v4(const SocketAddress& address) {
  return *reinterpret_cast<const sockaddr_in*>(&address.storage);
}

const sockaddr_in6& as_v6(const SocketAddress& address) {
  return *reinterpret_cast<const sockaddr_in6*>(&address.storage);
}

}  // namespace

Result<HostPort> parse_host_port(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) {
      host = host.substr(1, host.size() - 2);
    }
    const auto port = parse_number<uint16_t>(text.substr(colon + 1));
    const bool clean = host.find_first_of(bracketed ? "[]/@ " : "[]/@ :") == std::string_view::npos;
    if (port && clean && !host.empty()) {
      return HostPort{std::string(host), *port};
    }
  }
  return fail(Code::invalid_request, quote(text),
              " is not HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420");
}

Result<Origin> parse_origin(std::string_view url) {
  const bool secure = url.starts_with("https://");
  if (!secure && !url.starts_with("http://")) {
    return fail(Code::invalid_request, quote(url), " is not a URL such as http://127.0.0.1:7420");
  }
  url.remove_prefix(url.find('/') + 2);
  while (url.ends_with('/')) {
    url.remove_suffix(1);
  }
  const std::string_view authority = url.substr(0, url.find('/'));
  const bool has_port = !authority.ends_with(']') && authority.find(':') != std::string_view::npos;
  const std::string_view usual_port = secure ? ":443" : ":80";
  DSEC_TRY(server, parse_host_port(cat(authority, has_port ? "" : usual_port)));
  return Origin{secure, std::string(authority), server, std::string(url.substr(authority.size()))};
}

Result<std::vector<SocketAddress>> resolve(const HostPort& where) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(where.host.c_str(), cat(where.port).c_str(), &hints, &found);
  if (status != 0) {
    return fail(Code::invalid_request, "look up ", quote(where.host), ": ", gai_strerror(status));
  }
  const ScopeExit free_found([&] { freeaddrinfo(found); });
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.size = entry->ai_addrlen;
  }
  std::ranges::stable_partition(addresses, [](const auto& one) { return one.family() == AF_INET; });
  return addresses;
}

bool is_loopback(const SocketAddress& address) {
  if (address.family() == AF_INET) {
    return ntohl(as_v4(address).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& host = as_v6(address).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

std::string local_name(const SocketAddress& address) {
  char host[INET6_ADDRSTRLEN];
  if (address.family() == AF_INET) {
    const sockaddr_in& v4 = as_v4(address);
    inet_ntop(AF_INET, &v4.sin_addr, host, sizeof host);
    return cat(v4.sin_addr.s_addr == INADDR_ANY ? "127.0.0.1" : host, ':', ntohs(v4.sin_port));
  }
  const sockaddr_in6& v6 = as_v6(address);
  inet_ntop(AF_INET6, &v6.sin6_addr, host, sizeof host);
  return cat('[', IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) ? "::1" : host, "]:", ntohs(v6.sin6_port));
}

}  // namespace dsec::http
