#include "network/gateway/incoming.h"

namespace dsec::network {

Task<Result<size_t>> Incoming::receive(Deadline deadline) {
  const std::span<char> space = parser_.space();
  const size_t most = std::min(space.size(), channel_.fair_share(kMiB));
  DSEC_CO_TRY(count, co_await channel_.read(space.first(most), deadline));
  parser_.received(count);
  co_return count;
}

Task<Result<>> Incoming::read_head(Deadline deadline) {
  while (true) {
    DSEC_CO_TRY(complete, parser_.parse_head());
    if (complete) {
      co_return ok();
    }
    DSEC_CO_TRY(count, co_await receive(deadline));
    if (count == 0) {
      co_return fail(Code::not_found, "the connection was closed without a message");
    }
  }
}

Task<Result<std::string_view>> Incoming::read_body(Duration longest_pause) {
  while (true) {
    DSEC_CO_TRY(piece, parser_.parse_body());
    if (!piece.empty() || parser_.done()) {
      co_return piece;
    }
    DSEC_CO_TRY(count, co_await receive(after(longest_pause)));
    if (count == 0) {
      DSEC_CO_CHECK(parser_.end_of_input());
    }
  }
}

}  // namespace dsec::network
