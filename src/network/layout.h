// The addresses that a sandbox sees. Each has a link of its own, so all have the same ones.
#pragma once

#include <cstdint>

namespace dsec::network {

// An IPv4 address in the host's byte order.
using Ip = uint32_t;

constexpr Ip make_ip(Ip first, Ip second, Ip third, Ip fourth) {
  return first << 24 | second << 16 | third << 8 | fourth;
}

struct IpRange {
  Ip first;
  uint32_t count;

  constexpr bool contains(Ip address) const { return address - first < count; }
};

// All lie in 198.18.0.0/15, which is set aside for tests and is routed nowhere.
constexpr Ip kRouter = make_ip(198, 18, 0, 1);  // Also the DNS server.
constexpr Ip kOwnAddress = make_ip(198, 18, 0, 2);
constexpr Ip kLinkMask = make_ip(255, 255, 255, 252);
// The members of its private network.
constexpr IpRange kPeers{make_ip(198, 18, 4, 1), 1000};
// Stand-ins for the names that it has looked up.
constexpr IpRange kStandIns{make_ip(198, 19, 0, 1), 65534};

// As large as a packet can be, so that a download takes few of them.
constexpr unsigned kMtu = 65520;

}  // namespace dsec::network
