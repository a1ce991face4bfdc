// Something that a hosted program could get past. If it fails soon after, that is not its doing.
#pragma once

#include <string>

#include "base/units.h"

namespace dsec {

class Disturbance {
 public:
  void note(std::string cause) {
    cause_ = std::move(cause);
    over_at_ = kNever;
  }

  // `in_all` is how long the program has been frozen so far.
  void note_pauses(Duration in_all) {
    constexpr Duration kNoticeable = 1s;
    if (in_all > paused_before_ + kNoticeable) {
      note("a pause, in which its own timeouts may have run out; turn them off");
    }
    paused_before_ = in_all;
  }

  // One request that works may be part of giving up, so it takes a minute of them.
  void note_success(Deadline now) {
    over_at_ = std::min(over_at_, now + 60s);
    if (now >= over_at_) {
      cause_.clear();
    }
  }

  // Empty if there is none.
  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
  Deadline over_at_ = kNever;
  Duration paused_before_{};
};

}  // namespace dsec
