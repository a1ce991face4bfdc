#include "network/gateway/wire.h"

#include <sys/socket.h>

#include "async/workers.h"
#include "network/formats/bytes.h"

namespace dsec::network {
namespace {

constexpr unsigned kPacketsPerTurn = 32;
constexpr size_t kLargestBacklog = 2 * kMiB;

// All wires share it, so an idle one has no buffer.
std::array<char, 4 * kLargestFrame> wire_input;

// It is never destroyed, so it outlives every wire.
Workers& closers() {
  static auto* const workers = new Workers("dsec-close", 2);
  return *workers;
}

}  // namespace

Task<> Wire::run(Receiver receiver) {
  const auto keep_alive = shared_from_this();
  for (unsigned count = 1; is_open_; ++count) {
    const auto next = read_once(receiver);
    if (!next) {
      count = 0;
      co_await stream_.wait_readable(kNever);
    } else if (*next > Clock::now()) {
      co_await sleep_for(*next - Clock::now() + 10ms);
    } else if (count % kPacketsPerTurn == 0) {
      co_await let_others_run();
    }
  }
}

std::optional<Deadline> Wire::read_once(const Receiver& receiver) {
  const size_t kept = partial_.size();
  const ssize_t count = read(stream_.fd(), &wire_input[kept], wire_input.size() - kept);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
    return std::nullopt;
  }
  if (count <= 0) {
    is_open_ = false;
    return Deadline();
  }
  const std::span<char> input(wire_input.data(), kept + static_cast<size_t>(count));
  return kind_ == WireKind::packets ? receiver(input) : take_frames(input, receiver);
}

Deadline Wire::take_frames(std::span<char> input, const Receiver& receiver) {
  partial_.copy(input.data(), partial_.size());
  Deadline next;
  while (is_open_ && input.size() >= kFramePrefix) {
    const size_t size = Reader({input.data(), kFramePrefix}).u32();
    is_open_ = size <= kLargestFrame;
    if (input.size() - kFramePrefix < size) {
      break;
    }
    const Ethernet::Taken taken = ethernet_.take(input.subspan(kFramePrefix, size));
    send_frame(taken.reply, {});
    next = std::max(next, receiver(taken.packet));
    input = input.subspan(kFramePrefix + size);
  }
  partial_ = std::string(input.begin(), input.end());
  return next;
}

void Wire::send(std::string_view packet) {
  if (packet.empty() || !is_open_) {
    return;
  }
  if (kind_ == WireKind::frames) {
    send_frame(ethernet_.header_for(packet.size()), packet);
  } else {
    std::ignore = write(stream_.fd(), packet.data(), packet.size());
  }
}

void Wire::send_frame(std::string_view head, std::string_view rest) {
  if (head.empty() || backlog_.size() > kLargestBacklog) {
    return;
  }
  size_t sent = 0;
  if (!flushing_) {
    std::array<iovec, 2> parts = {{{const_cast<char*>(head.data()), head.size()},
                                   {const_cast<char*>(rest.data()), rest.size()}}};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    sent = static_cast<size_t>(std::max<ssize_t>(sendmsg(stream_.fd(), &message, MSG_NOSIGNAL), 0));
  }
  for (const std::string_view part : {head, rest}) {
    const size_t skipped = std::min(sent, part.size());
    backlog_ += part.substr(skipped);
    sent -= skipped;
  }
  if (!backlog_.empty() && !std::exchange(flushing_, true)) {
    spawn(flush(shared_from_this()));
  }
}

Task<> Wire::flush([[maybe_unused]] std::shared_ptr<Wire> keep_alive) {
  while (is_open_ && !backlog_.empty()) {
    const std::string bytes = std::exchange(backlog_, {});
    const auto written = co_await stream_.write(bytes, {}, 24h * 366);
    is_open_ = is_open_ && written;
  }
  flushing_ = false;
}

void Wire::close() {
  is_open_ = false;
  shutdown(stream_.fd(), SHUT_RDWR);
  stream_.cancel();
}

Wire::~Wire() {
  // Closing a TUN device waits for the kernel's lock on all network devices.
  closers().submit([number = stream_.release().release()] { const Fd closing(number); });
}

}  // namespace dsec::network
