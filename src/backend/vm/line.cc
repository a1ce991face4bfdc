#include "backend/vm/line.h"

#include "backend/vm/hardware.h"
#include "base/crypto.h"
#include "os/file.h"

namespace dsec::vm {
namespace {

constexpr Duration kAskEvery = 5s;
constexpr unsigned kMostUnanswered = 9;

}  // namespace

Result<std::shared_ptr<Line>> Line::open(int folder, std::function<void()> on_failure) {
  DSEC_TRY(in, open_at(folder, file::kFromGuest, O_RDWR | O_NONBLOCK));
  DSEC_TRY(out, open_at(folder, file::kToGuest, O_RDWR | O_NONBLOCK));
  DSEC_TRY(relay, protocol::Relay::make(std::move(in), std::move(out), {}));
  DSEC_TRY(waker, own_fd(fcntl(relay.waker(), F_DUPFD_CLOEXEC, 0), "dup"));
  relay.hold(true);
  relay.greet(random_hex(16));
  auto line = std::make_shared<Line>(std::move(relay), std::move(waker));
  line->on_failure_ = std::move(on_failure);
  post([line] { spawn(pump(line)); });
  return line;
}

Result<Fd> Line::connect(protocol::Service service, uint16_t port) {
  if (!relay_) {
    errno = ECONNREFUSED;
    return fail_errno("reach the VM");
  }
  return relay_->open(service, port);
}

void Line::hold() {
  held_ = true;
  if (relay_) {
    relay_->hold(true);
  }
}

void Line::release() {
  held_ = false;
  if (relay_) {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    relay_->send_note(
        wire::encode_fields(protocol::Wake{static_cast<uint64_t>(now / 1ns), random_hex(32)}));
    relay_->hold(false);
    waker_.cancel();
  }
}

bool Line::drain() {
  const uint64_t before = bytes_heard_;
  for (int turns = 0; turns < 32 && relay_; ++turns) {
    if (!turn().value_or(false)) {
      break;
    }
  }
  return bytes_heard_ != before;
}

Task<bool> Line::until_greeted(Deadline deadline) {
  co_await greeted_.wait(deadline);
  co_return relay_ && relay_->greeted();
}

void Line::close() {
  on_failure_ = nullptr;
  relay_.reset();
  greeted_.set();
  waker_.cancel();
}

Result<bool> Line::turn() {
  DSEC_TRY(moved, relay_->turn());
  if (relay_->greeted() && !greeted_.is_set()) {
    greeted_.set();
  }
  const bool heard = std::exchange(bytes_heard_, relay_->bytes_heard()) != relay_->bytes_heard();
  if (heard || !is_waited_for()) {
    unanswered_ = 0;
    asked_at_ = Clock::now();
  } else if (Clock::now() >= asked_at_ + kAskEvery) {
    // Counted, not timed, so that a server that stood still blames no guest.
    asked_at_ = Clock::now();
    relay_->send_note({});
    if (++unanswered_ > kMostUnanswered) {
      return fail(Code::internal, "the guest is silent");
    }
  }
  return moved;
}

Task<> Line::pump(std::shared_ptr<Line> self) {
  while (self->relay_) {
    const auto moved = self->turn();
    if (!moved) {
      const auto on_failure = self->on_failure_;
      self->close();
      on_failure();
    } else if (*moved) {
      co_await let_others_run();
    } else {
      co_await self->waker_.wait_readable(self->is_waited_for() ? after(kAskEvery) : kNever);
    }
  }
}

}  // namespace dsec::vm
