#include "node/fncall/turns.h"

#include "base/scope_exit.h"

namespace dsec {

void Turns::hand_out() {
  for (const auto& [ticket, device] : allocator_.decide()) {
    Waiter& waiter = waiters_.at(ticket);
    waiter.device = device;
    waiter.granted.set();
  }
}

Task<Result<Turns::Turn>> Turns::take(Wish wish, Deadline deadline, const Abandoned& abandoned) {
  const uint64_t ticket = allocator_.ask(wish);
  Waiter& waiter = waiters_[ticket];
  const ScopeExit leave([&] { waiters_.erase(ticket); });
  hand_out();
  bool is_unwanted = false;
  while (!waiter.granted.is_set() && !is_unwanted && Clock::now() < deadline) {
    co_await waiter.granted.wait(std::min(deadline, after(2s)));
    is_unwanted = abandoned();
  }

  Turn turn;
  if (waiter.granted.is_set()) {
    turn.reset(new size_t(waiter.device), [this](const size_t* device) {
      allocator_.release(*device);
      delete device;
      hand_out();
    });
  } else {
    allocator_.withdraw(ticket);
    hand_out();
  }
  if (is_unwanted) {
    co_return fail(Code::no_capacity, "the client left while its call was queued");
  }
  if (!turn) {
    co_return fail(Code::no_capacity, "the call has waited too long for ", lack_,
                   "; send fewer at once, or raise wait_s");
  }
  co_return turn;
}

}  // namespace dsec
