#include "network/gateway/relay.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "async/event.h"

namespace dsec::network {
namespace {

// All connections share it, so an idle one has no buffer.
std::array<char, 256 * kKiB> relayed;

// Only a failed read is an error: after a failed write, the other direction may still have an
// answer to carry.
Task<Result<>> pump(Channel& from, Channel& to) {
  while (true) {
    const auto buffer = std::span(relayed).first(to.fair_share(relayed.size()));
    DSEC_CO_TRY(count, co_await from.read(buffer, kNever));
    if (count == 0) {
      co_await to.finish();
      co_return ok();
    }
    const std::string_view bytes(buffer.data(), count);
    if (const auto written = co_await to.write(bytes); !written) {
      co_return ok();
    }
  }
}

// What a server said before it broke the connection often tells why.
Task<> let_sandbox_catch_up(Channel& sandbox) {
  int unsent = 0;
  for (const Deadline latest = after(1s); ioctl(sandbox.stream().fd(), SIOCOUTQ, &unsent) == 0 &&
                                          unsent > 0 && Clock::now() < latest;) {
    co_await sleep_for(5ms);
  }
}

// For reading only, so that the far end is not told of an orderly end.
void stop_reading(Channel& channel) { shutdown(channel.stream().fd(), SHUT_RD); }

}  // namespace

Task<Result<>> relay(Channel& sandbox, Channel& server,
                     std::function<Task<Result<>>()> before_sending) {
  Result<> received;
  Event all_received;
  const auto receive = [&]() -> Task<> {
    received = co_await pump(server, sandbox);
    if (!received) {
      co_await let_sandbox_catch_up(sandbox);
      stop_reading(sandbox);
    }
    all_received.set();
  };
  spawn(receive());

  Result<> sent;
  if (before_sending) {
    sent = co_await before_sending();
  }
  if (sent) {
    sent = co_await pump(sandbox, server);
  }
  if (!sent) {
    server.cut();
  }
  co_await all_received.wait();
  co_return sent ? received : sent;
}

}  // namespace dsec::network
