#include "network/envelopes.h"

#include <sys/socket.h>

namespace dsec::network {

Task<Result<protocol::Envelope>> next_envelope(Stream& stream, Deadline deadline) {
  while (recv(stream.fd(), nullptr, 0, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN) {
    DSEC_CO_CHECK(co_await stream.wait_readable(deadline));
  }
  co_return protocol::receive_envelope(stream.fd(), Clock::now());
}

}  // namespace dsec::network
