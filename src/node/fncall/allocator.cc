#include "node/fncall/allocator.h"

#include <algorithm>

namespace dsec {

uint64_t Allocator::ask(Wish wish) {
  waiting_[++last_ticket_] = wish;
  return last_ticket_;
}

void Allocator::release(size_t device) {
  --devices_[device].holders;
  devices_[device].exclusive = false;
}

// The least busy of those that will do.
std::optional<size_t> Allocator::choose(const Wish& wish, const std::vector<bool>& awaited) const {
  std::optional<size_t> best;
  for (size_t index = 0; index < devices_.size(); ++index) {
    const Device& device = devices_[index];
    const bool has_room = !device.exclusive && device.holders < (wish.exclusive ? 1 : max_sharers_);
    if (has_room && !awaited[index] && wish.device.value_or(index) == index &&
        (!best || device.holders < devices_[*best].holders)) {
      best = index;
    }
  }
  return best;
}

std::vector<Allocator::Grant> Allocator::decide() {
  std::vector<Grant> grants;
  std::vector<bool> awaited(devices_.size());
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto [ticket, wish] = *next;
    if (const auto device = choose(wish, awaited)) {
      ++devices_[*device].holders;
      devices_[*device].exclusive = wish.exclusive;
      grants.push_back({ticket, *device});
      next = waiting_.erase(next);
    } else if (wish.device) {
      awaited[*wish.device] = true;
      ++next;
    } else {
      break;  // It waits for them all.
    }
  }
  return grants;
}

size_t Allocator::capacity(const Wish& wish) const {
  return (wish.device ? 1 : devices_.size()) * (wish.exclusive ? 1 : max_sharers_);
}

}  // namespace dsec
