// The time by which the agent keeps deadlines. It stands still while the sandbox's work is frozen.
#pragma once

#include "base/units.h"

namespace dsec::agent {

class WorkClock {
 public:
  static Deadline now() { return std::min(Clock::now(), held_since) - lost; }
  static Deadline after(Duration duration) { return now() + duration; }
  static bool is_held() { return held_since != kNever; }

  static void hold(bool held) {
    if (held != is_held()) {
      lost += held ? Duration::zero() : Clock::now() - held_since;
      held_since = held ? Clock::now() : kNever;
    }
  }

 private:
  static inline Deadline held_since = kNever;
  static inline Duration lost{};
};

}  // namespace dsec::agent
