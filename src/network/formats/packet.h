// IPv4 packets: reading them, changing their addresses, and making the gateway's own.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "network/layout.h"

namespace dsec::network {

enum class Protocol : uint8_t { icmp = 1, tcp = 6, udp = 17 };

struct Endpoint {
  Ip ip = 0;
  uint16_t port = 0;

  auto operator<=>(const Endpoint&) const = default;
};

constexpr uint8_t kFin = 0x01;
constexpr uint8_t kSyn = 0x02;
constexpr uint8_t kRst = 0x04;
constexpr uint8_t kAck = 0x10;

// A view of someone else's buffer.
struct Packet {
  std::span<char> bytes;
  Protocol protocol = Protocol::tcp;
  Endpoint from;
  Endpoint to;
  std::string_view payload;  // Of ICMP, the whole message.
  uint8_t flags = 0;         // These three are TCP's.
  uint32_t sequence = 0;
  uint32_t acknowledged = 0;

  // Nothing for fragments, IP options and other protocols. Checksums are left to the receiver.
  static std::optional<Packet> parse(std::span<char> bytes);

  bool opens_connection() const { return (flags & (kSyn | kAck | kRst | kFin)) == kSyn; }
  std::string_view view() const { return {bytes.data(), bytes.size()}; }

  // A checksum that was wrong stays wrong.
  void readdress(Endpoint new_from, Endpoint new_to);
};

std::string make_datagram(Endpoint from, Endpoint to, std::string_view payload);

// What tells the packet's sender at once that nobody is there. Empty if it gets no answer.
std::string make_refusal(const Packet& packet);
// The same, for a host that cannot be reached.
std::string make_unreachable(const Packet& packet);

// The internet checksum; zero over bytes that hold a right one.
uint16_t checksum_of(std::string_view bytes, uint32_t start = 0);

}  // namespace dsec::network
