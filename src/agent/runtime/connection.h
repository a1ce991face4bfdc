// One connection from the server. The server is the one to close it.
#pragma once

#include <memory>

#include "agent/protocol/messages.h"
#include "agent/runtime/pipes.h"

namespace dsec::agent {

class Command;

class Connection {
 public:
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  template <class Message>
  void send(const Message& message) {
    outbox_.add(wire::encode(message));
    flush();
  }

  void wait_on(Poller& poller) const;
  // Moves bytes both ways.
  void exchange();
  std::optional<wire::Frame> next_frame();

  bool closed() const { return !socket_; }
  bool busy() const { return !outbox_.empty(); }
  const Fd& socket() const { return socket_; }
  void close() { socket_.reset(); }

  // Of the Run that came on it.
  uint64_t token = 0;
  std::weak_ptr<Command> command;
  // Those that came with its latest bytes.
  std::vector<Fd> carried;

 private:
  void flush();

  Fd socket_;
  wire::FrameDecoder decoder_{protocol::kLargestRequest};
  Outbox outbox_;
};

using Peer = std::shared_ptr<Connection>;

}  // namespace dsec::agent
