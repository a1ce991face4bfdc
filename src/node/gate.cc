#include "node/gate.h"

#include <algorithm>

#include "base/scope_exit.h"

namespace dsec {

Task<Result<>> Gate::pass(const Obstacle& obstacle, Deadline deadline, const Abandoned& abandoned,
                          std::string line) {
  std::list<Waiter>& queue = lines_[line];
  const auto place = queue.emplace(queue.end());
  place->arrival = ++arrivals_;
  ++waiting_;
  if (!first_line_ || (queue.size() == 1 && place_of(line) < place_of(*first_line_))) {
    first_line_ = line;
  }
  const ScopeExit leave([&] {
    queue.erase(place);
    --waiting_;
    if (queue.empty()) {
      lines_.erase(line);
    }
    poke();
  });
  for (bool waited = false;; waited = true) {
    if (waited && abandoned()) {
      co_return fail(Code::no_capacity, "the client left while its request was queued");
    }
    const bool is_first = place == queue.begin() && first_line_ == line;
    if (is_first) {
      last_obstacle_ = obstacle();
      if (last_obstacle_.empty()) {
        co_return ok();
      }
    }
    // With nothing in the way, those ahead are already on their way through.
    if (Clock::now() >= deadline && !last_obstacle_.empty()) {
      co_return fail(Code::no_capacity, "the node is full: ", last_obstacle_, "; ", advice_);
    }
    // Memory and disk come free without telling anyone, so the first in line keeps looking.
    const Deadline look_again = after(is_first ? 100ms : 1000ms);
    place->woken.clear();
    co_await place->woken.wait(Clock::now() < deadline ? std::min(deadline, look_again)
                                                       : look_again);
  }
}

std::pair<uint64_t, uint64_t> Gate::place_of(const std::string& line) const {
  return {rank_(line), lines_.at(line).front().arrival};
}

void Gate::poke() {
  first_line_.reset();
  const auto first = std::ranges::min_element(
      lines_, {}, [&](const auto& entry) { return place_of(entry.first); });
  if (first != lines_.end()) {
    first_line_ = first->first;
    first->second.front().woken.set();
  }
}

}  // namespace dsec
