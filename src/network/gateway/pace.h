// A limit on how fast something may be spent.
#pragma once

#include <algorithm>

#include "base/units.h"

namespace dsec::network {

struct Pace {
  double per_second = 0;  // Zero: no limit.
  Duration burst{};       // How much of an idle time may be made up for.
  Deadline paid_until;

  // Gives when the amount may be spent.
  Deadline reserve(double amount) {
    if (per_second > 0) {
      paid_until = std::max(paid_until, Clock::now() - burst) + from_seconds(amount / per_second);
    }
    return paid_until;
  }

  bool try_spend(double amount) {
    const Deadline before = paid_until;
    if (reserve(amount) <= Clock::now()) {
      return true;
    }
    paid_until = before;
    return false;
  }
};

}  // namespace dsec::network
