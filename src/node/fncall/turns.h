// A queue in front of an Allocator. The node's CPUs count as one device that many share.
#pragma once

#include "node/admission.h"
#include "node/fncall/allocator.h"

namespace dsec {

class Turns {
 public:
  // Releases its device when it goes.
  using Turn = std::shared_ptr<const size_t>;

  // `lack` completes "the call has waited too long for".
  Turns(size_t devices, unsigned max_sharers, std::string lack)
      : allocator_(devices, max_sharers), lack_(std::move(lack)) {}

  // An error is no_capacity.
  Task<Result<Turn>> take(Wish wish, Deadline deadline, const Abandoned& abandoned);

  size_t capacity(const Wish& wish) const { return allocator_.capacity(wish); }

 private:
  struct Waiter {
    Event granted;
    size_t device = 0;
  };

  void hand_out();

  Allocator allocator_;
  std::string lack_;
  std::map<uint64_t, Waiter> waiters_;
};

}  // namespace dsec
