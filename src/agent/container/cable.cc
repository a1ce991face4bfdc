#include "agent/container/cable.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

namespace dsec::agent {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr size_t kEthernetHeader = 14;

short events_for(bool reads, bool writes) {
  return static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
}

}  // namespace

Cable::Cable(Fd listener, Fd monitor)
    : listener_(std::move(listener)), monitor_(std::move(monitor)) {}

void Cable::plug(Fd peer) {
  peer_ = std::move(peer);
  outbound_.begin = outbound_.end = inbound_.begin = inbound_.end = 0;
  guest_is_full_ = false;
}

void Cable::take_from_guest() {
  while (outbound_.end + kLengthBytes + kLargestFrame <= Buffer::kSize) {
    char* const place = outbound_.bytes.get() + outbound_.end;
    const ssize_t size = recv(monitor_.get(), place + kLengthBytes, kLargestFrame, MSG_TRUNC);
    if (size < 0 || !peer_) {
      return;
    }
    if (std::cmp_greater_equal(size, kEthernetHeader) && std::cmp_less_equal(size, kLargestFrame)) {
      const uint32_t length = htonl(static_cast<uint32_t>(size));
      std::memcpy(place, &length, kLengthBytes);
      outbound_.end += kLengthBytes + static_cast<size_t>(size);
    }
  }
}

void Cable::give_to_peer() {
  const ssize_t count = send(peer_.get(), outbound_.bytes.get() + outbound_.begin,
                             outbound_.end - outbound_.begin, MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN) {
    plug({});
    return;
  }
  outbound_.begin += static_cast<size_t>(std::max<ssize_t>(count, 0));
  if (outbound_.begin == outbound_.end) {
    outbound_.begin = outbound_.end = 0;
  }
}

void Cable::take_from_peer() {
  char* const bytes = inbound_.bytes.get();
  std::memmove(bytes, bytes + inbound_.begin, inbound_.end - inbound_.begin);
  inbound_.end -= std::exchange(inbound_.begin, 0);
  const ssize_t count = recv(peer_.get(), bytes + inbound_.end, Buffer::kSize - inbound_.end, 0);
  if (count > 0) {
    inbound_.end += static_cast<size_t>(count);
  } else if (count == 0 || errno != EAGAIN) {
    plug({});
  }
}

void Cable::give_to_guest() {
  guest_is_full_ = false;
  while (inbound_.end - inbound_.begin >= kLengthBytes) {
    const char* const place = inbound_.bytes.get() + inbound_.begin;
    uint32_t length = 0;
    std::memcpy(&length, place, kLengthBytes);
    const size_t size = ntohl(length);
    // QEMU takes an empty datagram for the end, and never reads again.
    if (size < kEthernetHeader || size > kLargestFrame) {
      plug({});
      return;
    }
    if (inbound_.end - inbound_.begin < kLengthBytes + size) {
      return;
    }
    if (send(monitor_.get(), place + kLengthBytes, size, MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
      guest_is_full_ = true;
      return;
    }
    inbound_.begin += kLengthBytes + size;
  }
}

bool Cable::turn(int stop) {
  const bool peer_is_full = outbound_.end > 0;
  pollfd watched[] = {{stop, POLLIN, 0},
                      {listener_.get(), POLLIN, 0},
                      {monitor_.get(), events_for(!peer_is_full, guest_is_full_), 0},
                      {peer_.get(), events_for(!guest_is_full_, peer_is_full), 0}};
  poll(watched, std::size(watched), -1);
  const auto& [stopped, called, monitor, peer] = watched;
  if (stopped.revents != 0) {
    return false;
  }
  if (called.revents != 0) {
    plug(Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)));
    return true;
  }
  if ((peer.revents & POLLIN) != 0) {
    take_from_peer();
  } else if ((peer.revents & (POLLHUP | POLLERR)) != 0) {
    plug({});
  }
  give_to_guest();
  if (monitor.revents != 0) {
    take_from_guest();
  }
  if (outbound_.end > 0) {
    give_to_peer();
  }
  return true;
}

}  // namespace dsec::agent
