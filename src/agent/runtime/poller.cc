#include "agent/runtime/poller.h"

#include <algorithm>

namespace dsec::agent {

void Poller::want(const Fd& fd, short events) {
  if (fd) {
    wanted_.push_back({fd.get(), events, 0});
  }
}

void Poller::wait() {
  began_ = WorkClock::now();
  int millis = -1;
  if (deadline_ != kNever && !WorkClock::is_held()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - began_);
    millis = static_cast<int>(std::clamp<int64_t>(left.count(), 0, 3'600'000));
  }
  poll(wanted_.data(), wanted_.size(), millis);
  for (const pollfd& entry : wanted_) {
    if (entry.revents != 0) {
      const auto number = static_cast<size_t>(entry.fd);
      ready_.resize(std::max(ready_.size(), number + 1));
      ready_[number] = true;
    }
  }
}

bool Poller::ready(const Fd& fd) const {
  const auto number = static_cast<size_t>(fd.get());
  return number < ready_.size() && ready_[number];
}

}  // namespace dsec::agent
