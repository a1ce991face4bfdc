// Unix sockets: named streams, and packet pairs that carry descriptors. And TCP on loopback.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace dsec {

// Both are non-blocking. A path may be 107 bytes long.
Result<Fd> listen_at(const std::string& path);
Result<Fd> connect_to(const std::string& path);

// The same for packets, but blocking.
Result<Fd> listen_for_packets(const std::string& path);
Result<Fd> connect_for_packets(const std::string& path);

// Starts to connect a non-blocking TCP socket to 127.0.0.1 or ::1. Small writes are not delayed.
Result<> begin_loopback_connection(int socket, int family, uint16_t port);

struct SocketPair {
  Fd ours;
  Fd theirs;
};

struct Packet {
  std::string bytes;
  std::vector<Fd> fds;
};

constexpr size_t kLargestPacket = 128 * kKiB;

// These block. A closed peer is an error.
Result<SocketPair> make_packet_pair();
Result<> send_packet(int socket, std::string_view bytes, const std::vector<int>& fds = {});
Result<Packet> receive_packet(int socket, Deadline deadline);

// As recv(). Descriptors that come along replace those in `fds`.
ssize_t receive_with(int socket, std::span<char> buffer, std::vector<Fd>& fds);

}  // namespace dsec
