#include "network/address.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/text.h"

namespace dsec::network {
namespace {

constexpr unsigned kMappedBits = 96;

Address masked_to(Address address, unsigned bits) {
  for (uint8_t& byte : address.bytes) {
    const unsigned kept = std::min(bits, 8U);
    byte &= static_cast<uint8_t>(0xff00 >> kept);
    bits -= kept;
  }
  return address;
}

std::vector<Cidr> ranges_of(std::string_view list) {
  std::vector<Cidr> ranges;
  for (const std::string_view text : split(list, ' ')) {
    ranges.push_back(Cidr::parse(text).value_or(Cidr()));
  }
  return ranges;
}

bool is_within(const Address& address, const std::vector<Cidr>& ranges) {
  return std::ranges::any_of(ranges, [&](const Cidr& range) { return range.contains(address); });
}

}  // namespace

Address Address::of(Ip ip) {
  Address address;
  address.bytes[10] = address.bytes[11] = 0xff;
  for (size_t index = 0; index < 4; ++index) {
    address.bytes[12 + index] = static_cast<uint8_t>(ip >> (24 - 8 * index));
  }
  return address;
}

std::optional<Address> Address::parse(std::string_view text) {
  const std::string terminated(text);
  if (text.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  if (in_addr four{}; inet_pton(AF_INET, terminated.c_str(), &four) == 1) {
    return of(ntohl(four.s_addr));
  }
  if (Address six; inet_pton(AF_INET6, terminated.c_str(), six.bytes.data()) == 1) {
    return six;
  }
  return std::nullopt;
}

bool Address::is_v4() const { return *this == of(last_four()); }

Ip Address::last_four() const { return make_ip(bytes[12], bytes[13], bytes[14], bytes[15]); }

std::string Address::text() const {
  char buffer[INET6_ADDRSTRLEN] = {};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? 12 : 0], buffer, sizeof buffer);
  return buffer;
}

std::optional<Cidr> Cidr::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash));
  if (!address || slash == std::string_view::npos) {
    return address ? std::optional(Cidr{*address}) : std::nullopt;
  }
  const unsigned offset = text.find(':') == std::string_view::npos ? kMappedBits : 0;
  const auto length = parse_number<uint8_t>(text.substr(slash + 1));
  if (!length || *length + offset > 128) {
    return std::nullopt;
  }
  return Cidr{masked_to(*address, *length + offset), *length + offset};
}

bool Cidr::contains(const Address& address) const {
  return address.is_v4() == first.is_v4() && masked_to(address, bits) == first;
}

std::string Cidr::text() const {
  return bits == 128 ? first.text()
                     : cat(first.text(), '/', bits - (first.is_v4() ? kMappedBits : 0));
}

bool is_private(const Address& address) {
  // The last is a public address at which one cloud serves each machine's own settings.
  static const auto closed_v4 = ranges_of(
      "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 "
      "192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 168.63.129.16");
  static const auto translated = ranges_of("64:ff9b::/96");
  static const auto global = ranges_of("2000::/3");
  static const auto tunnels = ranges_of("2001::/32 2002::/16");
  if (address.is_v4() || is_within(address, translated)) {
    return is_within(Address::of(address.last_four()), closed_v4);
  }
  return !is_within(address, global) || is_within(address, tunnels);
}

}  // namespace dsec::network
