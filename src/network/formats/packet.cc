#include "network/formats/packet.h"

#include "network/formats/bytes.h"

namespace dsec::network {
namespace {

constexpr size_t kIpHeader = 20;
constexpr size_t kTcpHeader = 20;
constexpr size_t kIpChecksumAt = 10;
constexpr size_t kAddressesAt = 12;
constexpr uint8_t kEchoRequest = 8;

size_t checksum_offset(Protocol protocol) {
  const size_t in_others = protocol == Protocol::udp ? 6 : 2;
  return kIpHeader + (protocol == Protocol::tcp ? 16 : in_others);
}

uint16_t folded(uint64_t sum) {
  while (sum > 0xffff) {
    sum = (sum & 0xffff) + (sum >> 16);
  }
  return static_cast<uint16_t>(sum);
}

uint32_t halves_of(Ip ip) { return (ip >> 16) + (ip & 0xffff); }

// RFC 1624: a field whose words added up to `before` now adds up to `now`.
uint16_t adjusted(const char* place, uint32_t before, uint32_t now) {
  const uint16_t old = Reader({place, 2}).u16();
  return static_cast<uint16_t>(~folded(uint64_t{0xffffU - old} + (0xffffU - folded(before)) + now));
}

std::string wrap_in_ip(Protocol protocol, Ip from, Ip to, std::string_view content) {
  std::string packet("\x45\0", 2);
  append_number(packet, 2, kIpHeader + content.size());
  append_number(packet, 4, 0x4000);  // No id, and "don't fragment".
  packet += {64, static_cast<char>(protocol), 0, 0};
  append_number(packet, 4, from);
  append_number(packet, 4, to);
  store_number(&packet[kIpChecksumAt], 2, checksum_of(packet));
  packet += content;
  const auto pseudo_header = static_cast<uint32_t>(halves_of(from) + halves_of(to) +
                                                   static_cast<uint8_t>(protocol) + content.size());
  const uint16_t sum = checksum_of(content, protocol == Protocol::icmp ? 0 : pseudo_header);
  store_number(&packet[checksum_offset(protocol)], 2, sum == 0 ? 0xffff : sum);
  return packet;
}

std::string make_reset(const Packet& packet) {
  const bool acknowledges = (packet.flags & kAck) != 0;
  const size_t length = packet.payload.size() + ((packet.flags & kSyn) != 0 ? 1 : 0) +
                        ((packet.flags & kFin) != 0 ? 1 : 0);
  std::string segment;
  append_number(segment, 2, packet.to.port);
  append_number(segment, 2, packet.from.port);
  append_number(segment, 4, acknowledges ? packet.acknowledged : 0);
  append_number(segment, 4, acknowledges ? 0 : packet.sequence + length);
  segment += {0x50, static_cast<char>(acknowledges ? kRst : kRst | kAck)};
  segment.resize(kTcpHeader);
  return wrap_in_ip(Protocol::tcp, packet.to.ip, packet.from.ip, segment);
}

std::string make_icmp_error(const Packet& packet, char code) {
  constexpr char kUnreachable = 3;
  std::string message = {kUnreachable, code, 0, 0, 0, 0, 0, 0};
  message += packet.view().substr(0, kIpHeader + 8);
  return wrap_in_ip(Protocol::icmp, kRouter, packet.from.ip, message);
}

bool parse_transport(Reader content, Packet& packet) {
  if (packet.protocol == Protocol::icmp) {
    packet.payload = content.rest();
    return packet.payload.size() >= 8;
  }
  packet.from.port = content.u16();
  packet.to.port = content.u16();
  if (packet.protocol == Protocol::udp) {
    const size_t length = content.u16();
    content.u16();
    packet.payload = content.rest();
    return !content.cut_short() && length == packet.payload.size() + 8;
  }
  packet.sequence = content.u32();
  packet.acknowledged = content.u32();
  const size_t header = size_t{4} * (content.u8() >> 4);
  packet.flags = content.u8();
  content.bytes(std::max(header, kTcpHeader) - 14);
  packet.payload = content.rest();
  return packet.protocol == Protocol::tcp && header >= kTcpHeader && !content.cut_short();
}

}  // namespace

uint16_t checksum_of(std::string_view bytes, uint32_t start) {
  uint64_t sum = start;
  for (size_t index = 0; index < bytes.size(); ++index) {
    sum += uint64_t{static_cast<uint8_t>(bytes[index])} << (index % 2 == 0 ? 8 : 0);
  }
  return static_cast<uint16_t>(~folded(sum));
}

std::optional<Packet> Packet::parse(std::span<char> bytes) {
  Reader reader({bytes.data(), bytes.size()});
  const uint8_t version_and_size = reader.u8();
  reader.u8();
  const size_t length = reader.u16();
  const bool is_fragment = (reader.u32() & 0x3fff) != 0;
  reader.u8();
  Packet packet{.protocol = static_cast<Protocol>(reader.u8())};
  reader.u16();
  packet.from.ip = reader.u32();
  packet.to.ip = reader.u32();
  if (version_and_size != 0x45 || is_fragment || length < kIpHeader || length > bytes.size()) {
    return std::nullopt;
  }
  packet.bytes = bytes.first(length);  // Ethernet pads short ones.
  if (!parse_transport(Reader(packet.view().substr(kIpHeader)), packet)) {
    return std::nullopt;
  }
  return packet;
}

void Packet::readdress(Endpoint new_from, Endpoint new_to) {
  const uint32_t before = halves_of(from.ip) + halves_of(to.ip);
  const uint32_t now = halves_of(new_from.ip) + halves_of(new_to.ip);
  store_number(&bytes[kIpChecksumAt], 2, adjusted(&bytes[kIpChecksumAt], before, now));
  store_number(&bytes[kAddressesAt], 4, new_from.ip);
  store_number(&bytes[kAddressesAt + 4], 4, new_to.ip);
  if (protocol != Protocol::icmp) {
    char* place = &bytes[checksum_offset(protocol)];
    const uint16_t sum =
        adjusted(place, before + from.port + to.port, now + new_from.port + new_to.port);
    // In UDP, zero stands for no checksum.
    if (protocol == Protocol::tcp || Reader({place, 2}).u16() != 0) {
      store_number(place, 2, sum == 0 ? 0xffff : sum);
    }
    store_number(&bytes[kIpHeader], 2, new_from.port);
    store_number(&bytes[kIpHeader + 2], 2, new_to.port);
  }
  from = new_from;
  to = new_to;
}

std::string make_datagram(Endpoint from, Endpoint to, std::string_view payload) {
  std::string datagram;
  append_number(datagram, 2, from.port);
  append_number(datagram, 2, to.port);
  append_number(datagram, 2, 8 + payload.size());
  append_number(datagram, 2, 0);
  datagram += payload;
  return wrap_in_ip(Protocol::udp, from.ip, to.ip, datagram);
}

std::string make_refusal(const Packet& packet) {
  constexpr char kPortUnreachable = 3;
  constexpr char kProhibited = 13;
  switch (packet.protocol) {
    case Protocol::tcp:
      return (packet.flags & kRst) != 0 ? "" : make_reset(packet);
    case Protocol::udp:
      return make_icmp_error(packet, kPortUnreachable);
    case Protocol::icmp:
      break;
  }
  return packet.payload[0] == kEchoRequest ? make_icmp_error(packet, kProhibited) : "";
}

std::string make_unreachable(const Packet& packet) {
  constexpr char kHostUnreachable = 1;
  return make_icmp_error(packet, kHostUnreachable);
}

}  // namespace dsec::network
