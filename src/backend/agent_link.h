// The server's end of one connection to an agent. Everything read here is untrusted.
#pragma once

#include "agent/protocol/messages.h"
#include "async/stream.h"

namespace dsec {

// How much longer a command may run, at least. It is asked again then, or within a second. An error
// ends the wait.
using TimeLeft = std::function<Task<Result<Duration>>()>;

// An error of the link itself, as opposed to one that the agent reports, has an os_error.
class AgentLink {
 public:
  explicit AgentLink(Fd socket, size_t largest_payload = 2 * protocol::kLargestChunk)
      : stream_(std::move(socket)), decoder_(largest_payload) {}

  // Sends a frame made by wire::encode.
  Task<Result<>> send(std::string_view frame);
  Task<Result<>> send_data(std::string_view bytes);

  Task<Result<wire::Frame>> receive(Deadline deadline);

  // When no time is left, it sends Expire and fails with ETIMEDOUT.
  Task<Result<wire::Frame>> receive_in_time(const TimeLeft& time_left);

  // Receives a Message, or the agent's error.
  template <class Message>
  Task<Result<Message>> expect(Deadline deadline) {
    DSEC_CO_TRY(frame, co_await receive(deadline));
    co_return read<Message>(frame);
  }

  template <class Message>
  static Result<Message> read(const wire::Frame& frame) {
    return protocol::decode_answer<Message>(frame).map_error([&](Error error) {
      return vetted(std::move(error), wire::holds<protocol::Failed>(frame));
    });
  }

 private:
  static Error vetted(Error error, bool reported);

  Stream stream_;
  wire::FrameDecoder decoder_;
  std::string buffer_;
};

}  // namespace dsec
