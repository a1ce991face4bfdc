// What a VM's link has beneath IP: frames behind a length, ARP and DHCP.
#pragma once

#include "network/formats/packet.h"

namespace dsec::network {

constexpr size_t kFramePrefix = 4;
constexpr size_t kEthernetHeader = 14;
constexpr size_t kLargestFrame = 70'000;

class Ethernet {
 public:
  struct Taken {
    std::span<char> packet;  // For the gateway, if it is not empty.
    std::string reply;       // For the guest, with its length.
  };

  // The frame is without its length.
  Taken take(std::span<char> frame);

  // What goes before a packet of that size.
  std::string header_for(size_t size) const;

 private:
  std::string header_for(size_t size, uint16_t type) const;
  std::string answer_arp(std::string_view request) const;
  std::string answer_dhcp(std::string_view request) const;

  std::string guest_;  // Its address, if it has been heard from.
};

}  // namespace dsec::network
