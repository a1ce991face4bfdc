// An HTTP message as it arrives on a channel.
#pragma once

#include "http/parser.h"
#include "network/gateway/channel.h"

namespace dsec::network {

class Incoming {
 public:
  Incoming(Channel& channel, http::Parser::Kind kind) : channel_(channel), parser_(kind) {}

  Task<Result<>> read_head(Deadline deadline);
  const http::MessageHead& head() const { return parser_.head(); }

  // Empty at the end. A piece lasts until the next call.
  Task<Result<std::string_view>> read_body(Duration longest_pause = 1h);

  // Leaves what has come behind the message, or behind its head, for the channel's next reader.
  void give_back_rest() { channel_.unread(parser_.take_input()); }

 private:
  Task<Result<size_t>> receive(Deadline deadline);

  Channel& channel_;
  http::Parser parser_;
};

}  // namespace dsec::network
