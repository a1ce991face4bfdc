#include "agent/runtime/connection.h"

namespace dsec::agent {

void Connection::wait_on(Poller& poller) const {
  poller.want(socket_, busy() ? POLLIN | POLLOUT : POLLIN);
}

void Connection::flush() {
  if (!outbox_.flush(socket_)) {
    close();
  }
}

void Connection::exchange() {
  flush();
  if (const auto bytes = read_available(socket_, carried)) {
    decoder_.feed(*bytes);
  } else {
    close();
  }
}

std::optional<wire::Frame> Connection::next_frame() {
  auto frame = decoder_.next();
  if (!frame) {
    send(protocol::failed(frame.error()));
    close();
    return std::nullopt;
  }
  return std::move(*frame);
}

}  // namespace dsec::agent
