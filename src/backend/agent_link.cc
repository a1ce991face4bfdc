#include "backend/agent_link.h"

#include <algorithm>

namespace dsec {
namespace {

constexpr Duration kWritePatience = 60s;

Failure broken(std::string message, int os_error) {
  return Failure(Error{Code::internal, std::move(message), Executed::unknown, os_error});
}

}  // namespace

Task<Result<>> AgentLink::send(std::string_view frame) {
  return stream_.write(frame, {}, kWritePatience);
}

Task<Result<>> AgentLink::send_data(std::string_view bytes) {
  const auto header = wire::frame_header(static_cast<uint8_t>(protocol::Type::data), bytes.size());
  co_return co_await stream_.write(header, bytes, kWritePatience);
}

Task<Result<wire::Frame>> AgentLink::receive(Deadline deadline) {
  // Thousands of links wait for a few bytes each, so the buffer grows only when it fills.
  buffer_.resize(std::max<size_t>(buffer_.size(), kKiB));
  while (true) {
    auto frame = decoder_.next();
    if (!frame) {
      co_return broken(frame.error().message, EPROTO);
    }
    if (*frame) {
      co_return std::move(**frame);
    }
    DSEC_CO_TRY(count, co_await stream_.read_some(buffer_, deadline));
    if (count == 0) {
      co_return broken("the agent closed the connection", ECONNRESET);
    }
    decoder_.feed({buffer_.data(), count});
    if (count == buffer_.size()) {
      buffer_.resize(std::min(count * 8, protocol::kLargestChunk));
    }
  }
}

Task<Result<wire::Frame>> AgentLink::receive_in_time(const TimeLeft& time_left) {
  while (true) {
    DSEC_CO_TRY(left, co_await time_left());
    if (left <= Duration::zero()) {
      break;
    }
    auto frame = co_await receive(after(std::clamp<Duration>(left, 2ms, 1s)));
    if (frame || frame.error().os_error != ETIMEDOUT) {
      co_return frame;
    }
  }
  const std::string expire = wire::encode(protocol::Expire{});
  co_await send(expire);
  co_return broken("its time is up", ETIMEDOUT);
}

Error AgentLink::vetted(Error error, bool reported) {
  constexpr Code kAgentCodes[] = {
      Code::invalid_request,  Code::forbidden,      Code::not_found,
      Code::too_large,        Code::quota_exceeded, Code::disk_limit_exceeded,
      Code::unsupported,      Code::node_exhausted, Code::transfer_interrupted,
      Code::step_interrupted,
  };
  constexpr size_t kLongestMessage = 2000;
  if (std::ranges::find(kAgentCodes, error.code) == std::end(kAgentCodes)) {
    error.code = Code::internal;
  }
  error.message = to_utf8(std::string_view(error.message).substr(0, kLongestMessage));
  error.executed = reported ? std::min(error.executed, Executed::unknown) : Executed::unknown;
  error.os_error = reported ? 0 : EPROTO;
  return error;
}

}  // namespace dsec
