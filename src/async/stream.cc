#include "async/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace dsec {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

struct Stream::State {
  explicit State(Fd socket) : descriptor(event_loop(), socket.release()) {}

  // May return early, when the other direction's deadline cancels both waits.
  Task<Result<>> wait(Descriptor::wait_type direction, Deadline deadline) {
    if (Clock::now() >= deadline) {
      errno = ETIMEDOUT;
      co_return fail_errno("wait for the peer");
    }
    asio::steady_timer timer(event_loop(), deadline);
    timer.async_wait([this, alive = std::weak_ptr(lifetime)](boost::system::error_code cancelled) {
      if (!cancelled && !alive.expired()) {
        descriptor.cancel();
      }
    });
    boost::system::error_code ignored;
    co_await descriptor.async_wait(direction, asio::redirect_error(asio::use_awaitable, ignored));
    co_return ok();
  }

  Descriptor descriptor;
  // A timer that has fired may run its handler after the stream is gone.
  std::shared_ptr<bool> lifetime = std::make_shared<bool>();
  unsigned reads_without_wait = 0;
  bool read_abandoned = false;
};

Stream::Stream(Fd socket) : state_(std::make_unique<State>(std::move(socket))) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

int Stream::fd() const { return state_->descriptor.native_handle(); }

Fd Stream::release() { return Fd(state_->descriptor.release()); }

void Stream::cancel() { state_->descriptor.cancel(); }

void Stream::abandon_read() {
  state_->read_abandoned = true;
  cancel();
}

Task<Result<>> Stream::wait_readable(Deadline deadline) {
  return state_->wait(Descriptor::wait_read, deadline);
}

Task<Result<>> Stream::wait_writable(Deadline deadline) {
  return state_->wait(Descriptor::wait_write, deadline);
}

Task<Result<>> Stream::wait_connected(Deadline deadline) {
  for (pollfd socket{fd(), POLLOUT, 0}; poll(&socket, 1, 0) <= 0;) {
    DSEC_CO_CHECK(co_await wait_writable(deadline));
  }
  int reason = 0;
  socklen_t size = sizeof reason;
  getsockopt(fd(), SOL_SOCKET, SO_ERROR, &reason, &size);
  if (reason != 0) {
    errno = reason;
    co_return fail_errno("connect");
  }
  co_return ok();
}

Task<Result<size_t>> Stream::read_some(std::span<char> buffer, Deadline deadline) {
  // A peer that always has more must not keep the loop to itself.
  constexpr unsigned kReadsPerTurn = 8;
  state_->read_abandoned = false;
  if (++state_->reads_without_wait > kReadsPerTurn) {
    state_->reads_without_wait = 0;
    co_await let_others_run();
  }
  while (!state_->read_abandoned) {
    const ssize_t count = recv(fd(), buffer.data(), buffer.size(), 0);
    if (count >= 0) {
      co_return static_cast<size_t>(count);
    }
    if (errno != EAGAIN && errno != EINTR) {
      co_return fail_errno("read from the peer");
    }
    state_->reads_without_wait = 0;
    DSEC_CO_CHECK(co_await state_->wait(Descriptor::wait_read, deadline));
  }
  errno = ECANCELED;
  co_return fail_errno("read from the peer");
}

Task<Result<>> Stream::write(std::string_view head, std::string_view rest, Duration patience) {
  Deadline deadline = after(patience);
  while (!head.empty() || !rest.empty()) {
    iovec parts[2];
    parts[0] = {const_cast<char*>(head.data()), head.size()};
    parts[1] = {const_cast<char*>(rest.data()), rest.size()};
    msghdr message{};
    message.msg_iov = parts;
    message.msg_iovlen = 2;
    const ssize_t count = sendmsg(fd(), &message, MSG_NOSIGNAL);
    if (count >= 0) {
      const size_t from_head = std::min(head.size(), static_cast<size_t>(count));
      head.remove_prefix(from_head);
      rest.remove_prefix(static_cast<size_t>(count) - from_head);
      deadline = after(patience);
    } else if (errno == EAGAIN || errno == EINTR) {
      DSEC_CO_CHECK(co_await state_->wait(Descriptor::wait_write, deadline));
    } else {
      co_return fail_errno("write to the peer");
    }
  }
  co_return ok();
}

}  // namespace dsec
