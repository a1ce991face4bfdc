#include "agent/runtime/pipes.h"

#include <sys/ioctl.h>

#include "os/socket.h"

namespace dsec::agent {
namespace {

char shared_input[64 * kKiB];

std::optional<std::string_view> bytes_read(ssize_t count) {
  if (count > 0) {
    return std::string_view(shared_input, static_cast<size_t>(count));
  }
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
    return std::string_view();
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> read_available(const Fd& fd, size_t most) {
  return bytes_read(read(fd.get(), shared_input, std::min(most, sizeof shared_input)));
}

std::optional<std::string_view> read_available(const Fd& socket, std::vector<Fd>& carried) {
  return bytes_read(receive_with(socket.get(), shared_input, carried));
}

size_t bytes_waiting(const Fd& pipe) {
  int count = 0;
  return pipe && ioctl(pipe.get(), FIONREAD, &count) == 0 ? static_cast<size_t>(count) : 0;
}

void Outbox::add(std::string bytes) {
  if (empty()) {
    bytes_ = std::move(bytes);
  } else {
    bytes_.erase(0, sent_).append(bytes);
  }
  sent_ = 0;
}

bool Outbox::flush(const Fd& fd) {
  if (empty()) {
    return true;
  }
  const ssize_t count = write(fd.get(), bytes_.data() + sent_, size());
  const bool open = count >= 0 || errno == EAGAIN || errno == EINTR;
  sent_ += count > 0 ? static_cast<size_t>(count) : 0;
  if (!open || empty()) {
    std::string().swap(bytes_);
    sent_ = 0;
  }
  return open;
}

void Sink::take(Fd pipe) {
  // A sandbox could otherwise use up the agent's descriptors, by hoarding the other ends.
  constexpr size_t kMostPipes = 2048;
  if (!pipe || !read_available(pipe)) {
    return;
  }
  if (pipes_.size() == kMostPipes) {
    pipes_.erase(pipes_.begin());
  }
  pipes_.push_back(std::move(pipe));
}

void Sink::wait_on(Poller& poller) const {
  for (const Fd& pipe : pipes_) {
    poller.want(pipe, POLLIN);
  }
}

void Sink::advance(const Poller& poller) {
  std::erase_if(pipes_,
                [&](const Fd& pipe) { return poller.ready(pipe) && !read_available(pipe); });
}

}  // namespace dsec::agent
