// What follows from a series of readings of one sandbox while a command runs in it.
#pragma once

#include "backend/resources.h"

namespace dsec {

// The time that it has lost through no doing of its own.
//
// The kernel's figure for waiting is an average over CPUs, so it is too low for work that moves
// among them. The time in which threads were seen runnable, less the time that their work would
// take on a quiet node, has no such bias, but a sandbox could inflate it. So the second counts,
// within the bounds that the first sets.
class StallTally {
 public:
  // `cores` is its limit. Waits for memory count only if the node may have caused them.
  void add(const Reading& before, const Reading& now, double cores, bool blames_node);

  // `wall` may have begun a little before the first reading.
  Duration stalled(Duration wall, Duration outside_wait) const;

 private:
  Duration for_cpu() const;

  Duration watched_{};
  Duration busy_{};
  Duration served_{};
  Duration at_limit_{};  // The least time that its work could have taken.
  Duration waited_{};
  Duration for_memory_{};
  bool has_pressure_ = true;
  bool has_hit_limit_ = false;
  unsigned cpus_ = 1;
};

// How much more memory it is expected to take.
class Appetite {
 public:
  Appetite(uint64_t expected_bytes, uint64_t limit_bytes)
      : expected_(expected_bytes), limit_(limit_bytes) {}

  // `own_time` is its time so far, less its stall.
  void add(const Reading& before, const Reading& now, Duration own_time);

  uint64_t pending_bytes() const;
  // What it has taken. One that has slept for long may be waiting for another command, so it cannot
  // be counted on to give that back.
  uint64_t returnable_bytes() const { return asleep_for_ >= 10s ? 0 : grown_bytes(); }

 private:
  uint64_t grown_bytes() const { return held_ - std::min(held_, first_.value_or(0)); }

  uint64_t expected_;
  uint64_t limit_;
  std::optional<uint64_t> first_;
  uint64_t held_ = 0;
  uint64_t mark_ = 0;  // What it had grown by when it was last seen to grow.
  Duration grew_at_{};
  Duration steady_for_{};
  Duration asleep_for_{};
};

}  // namespace dsec
