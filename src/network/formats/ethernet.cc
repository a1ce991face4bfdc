#include "network/formats/ethernet.h"

#include "agent/protocol/guest.h"
#include "network/formats/bytes.h"

namespace dsec::network {
namespace {

constexpr uint16_t kIpType = 0x0800;
constexpr uint16_t kArpType = 0x0806;
constexpr std::string_view kRouterMac("\x52\x55\xc6\x12\x00\x01", 6);
// Ethernet and IPv4, with the sizes of their addresses.
constexpr std::string_view kArpStart("\0\1\x08\0\6\4", 6);

constexpr uint16_t kDhcpServerPort = 67;
constexpr size_t kDhcpFixedSize = 236;
constexpr uint32_t kDhcpCookie = 0x63825363;

enum DhcpOption : uint8_t {
  kPadOption = 0,
  kMaskOption = 1,
  kRouterOption = 3,
  kDnsOption = 6,
  kMtuOption = 26,
  kWantedOption = 50,
  kLeaseOption = 51,
  kTypeOption = 53,
  kServerOption = 54,
  kEndOption = 255,
};

enum DhcpType : uint8_t { kDiscover = 1, kOffer = 2, kRequest = 3, kGrant = 5, kDenial = 6 };

// Zero if it gets no answer.
uint8_t dhcp_answer_to(Reader options) {
  uint32_t type = 0;
  Ip wanted = kOwnAddress;
  while (!options.rest().empty()) {
    const uint8_t option = options.u8();
    if (option == kEndOption) {
      break;
    }
    Reader value(option == kPadOption ? "" : options.sized(1));
    type = option == kTypeOption ? value.u8() : type;
    wanted = option == kWantedOption ? value.u32() : wanted;
  }
  if (type == kRequest) {
    return wanted == kOwnAddress ? kGrant : kDenial;
  }
  return type == kDiscover ? kOffer : 0;
}

void append_option(std::string& out, DhcpOption option, uint8_t size, uint32_t value) {
  out += {static_cast<char>(option), static_cast<char>(size)};
  append_number(out, size, value);
}

}  // namespace

Ethernet::Taken Ethernet::take(std::span<char> frame) {
  Reader reader({frame.data(), frame.size()});
  reader.bytes(6);
  const std::string_view sender = reader.bytes(6);
  const uint16_t type = reader.u16();
  if (type != kIpType && type != kArpType) {
    return {};
  }
  guest_ = sender;
  if (type == kArpType) {
    return {.reply = answer_arp(reader.rest())};
  }
  const std::span<char> content = frame.subspan(kEthernetHeader);
  const auto packet = Packet::parse(content);
  if (packet && packet->protocol == Protocol::udp && packet->to.port == kDhcpServerPort) {
    return {.reply = answer_dhcp(packet->payload)};
  }
  return {.packet = content};
}

std::string Ethernet::header_for(size_t size) const { return header_for(size, kIpType); }

std::string Ethernet::header_for(size_t size, uint16_t type) const {
  std::string header;
  append_number(header, kFramePrefix, kEthernetHeader + size);
  header.append(guest_.empty() ? protocol::kGuestMac : guest_).append(kRouterMac);
  append_number(header, 2, type);
  return header;
}

std::string Ethernet::answer_arp(std::string_view request) const {
  Reader reader(request);
  const bool is_request = reader.bytes(6) == kArpStart && reader.u16() == 1;
  const std::string_view asker = reader.bytes(10);
  reader.bytes(6);
  if (!is_request || reader.u32() != kRouter) {
    return "";
  }
  std::string answer(kArpStart);
  append_number(answer, 2, 2);
  answer += kRouterMac;
  append_number(answer, 4, kRouter);
  answer += asker;
  return header_for(answer.size(), kArpType) + answer;
}

std::string Ethernet::answer_dhcp(std::string_view request) const {
  Reader reader(request);
  std::string answer(reader.bytes(kDhcpFixedSize));
  const bool is_dhcp = reader.u32() == kDhcpCookie && answer[0] == 1;
  const uint8_t type = is_dhcp ? dhcp_answer_to(reader) : 0;
  if (type == 0) {
    return "";
  }
  // The request's id, flags and hardware address stay.
  answer[0] = 2;
  store_number(&answer[16], 4, type == kDenial ? 0 : kOwnAddress);
  store_number(&answer[20], 8, 0);
  answer.resize(44);
  answer.resize(kDhcpFixedSize);
  append_number(answer, 4, kDhcpCookie);
  append_option(answer, kTypeOption, 1, type);
  append_option(answer, kServerOption, 4, kRouter);
  if (type != kDenial) {
    append_option(answer, kLeaseOption, 4, UINT32_MAX);
    append_option(answer, kMaskOption, 4, kLinkMask);
    append_option(answer, kRouterOption, 4, kRouter);
    append_option(answer, kDnsOption, 4, kRouter);
    append_option(answer, kMtuOption, 2, kMtu);
  }
  answer += static_cast<char>(kEndOption);
  answer.resize(300);  // Some clients drop a shorter one.
  const std::string packet =
      make_datagram({kRouter, kDhcpServerPort}, {UINT32_MAX, kDhcpServerPort + 1}, answer);
  return header_for(packet.size()) + packet;
}

}  // namespace dsec::network
