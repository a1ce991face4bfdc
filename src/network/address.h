// IP addresses and ranges of either version, and which of them are closed to sandboxes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "network/layout.h"

namespace dsec::network {

struct Address {
  std::array<uint8_t, 16> bytes{};  // IPv4 is in its mapped form, ::ffff:a.b.c.d.

  static Address of(Ip ip);
  static std::optional<Address> parse(std::string_view text);

  bool is_v4() const;
  Ip last_four() const;
  std::string text() const;

  auto operator<=>(const Address&) const = default;
};

struct Cidr {
  Address first;
  unsigned bits = 128;  // Of all 16 bytes.

  // An address alone is a range of one. Bits past the prefix are cleared.
  static std::optional<Cidr> parse(std::string_view text);

  bool contains(const Address& address) const;
  std::string text() const;
};

// Whether it is loopback, private, link-local or otherwise not a host on the internet, or is a way
// to write such an address.
bool is_private(const Address& address);

}  // namespace dsec::network
