#include "async/event.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>

namespace dsec {

namespace asio = boost::asio;

struct Event::Waiters {
  std::list<asio::steady_timer> timers;
};

Event::Event() = default;
Event::~Event() = default;

void Event::set() {
  set_ = true;
  if (waiters_) {
    for (auto& timer : waiters_->timers) {
      timer.cancel();
    }
  }
}

Task<bool> Event::wait(Deadline deadline) {
  if (set_) {
    co_return true;
  }
  if (!waiters_) {
    waiters_ = std::make_unique<Waiters>();
  }
  const auto timer = waiters_->timers.emplace(waiters_->timers.end(), event_loop(), deadline);
  boost::system::error_code cancelled;
  co_await timer->async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
  waiters_->timers.erase(timer);
  co_return set_ || cancelled.failed();
}

}  // namespace dsec
