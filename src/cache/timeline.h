// The times at which something was so, as spans that do not overlap.
#pragma once

#include <algorithm>
#include <deque>
#include <ranges>

#include "base/units.h"

namespace dsec::cache {

class Timeline {
 public:
  struct Extent {
    Duration total{};
    Duration longest{};
  };

  // Spans come in the order in which they end.
  void add(Deadline began, Deadline ended) {
    for (; !spans_.empty() && spans_.back().ended >= began; spans_.pop_back()) {
      began = std::min(began, spans_.back().began);
      ended = std::max(ended, spans_.back().ended);
    }
    spans_.push_back({began, ended});
    if (spans_.size() > kMostSpans) {
      // The oldest moves up to its neighbour, which keeps the total.
      spans_[1].began -= spans_[0].ended - spans_[0].began;
      spans_.pop_front();
    }
  }

  // From `since` to `now`, with one more span that began at `ongoing` and has not ended.
  Extent within(Deadline since, Deadline ongoing, Deadline now) const {
    Extent extent;
    const auto count = [&](Deadline began, Deadline ended) {
      const Duration length = std::max(ended - std::max(began, since), Duration());
      extent = {extent.total + length, std::max(extent.longest, length)};
    };
    count(std::min(ongoing, now), now);
    for (const Span& span : spans_ | std::views::reverse) {
      if (span.ended <= since) {
        break;
      }
      count(span.began, std::min(span.ended, ongoing));
    }
    return extent;
  }

  Deadline last() const { return spans_.empty() ? Deadline() : spans_.back().ended; }

 private:
  struct Span {
    Deadline began;
    Deadline ended;
  };

  static constexpr size_t kMostSpans = 2048;

  std::deque<Span> spans_;
};

}  // namespace dsec::cache
