// A queue in front of a condition.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>

#include "async/event.h"

namespace dsec {

// Says whether the caller has gone, so that waiting is pointless.
using Abandoned = std::function<bool()>;

// Each line is served in order of arrival, and the line with the lowest rank is served first.
class Gate {
 public:
  // Gives what is in the way, or nothing.
  using Obstacle = std::function<std::string()>;
  using Rank = std::function<uint64_t(const std::string& line)>;

  explicit Gate(
      Rank rank = [](const std::string&) { return 0; },
      std::string_view advice = "delete sandboxes, or raise wait_s")
      : rank_(std::move(rank)), advice_(advice) {}

  // On success the obstacle was clear, with no suspension since. An error is no_capacity.
  Task<Result<>> pass(const Obstacle& obstacle, Deadline deadline, const Abandoned& abandoned,
                      std::string line = {});

  // The condition or a rank may have changed.
  void poke();
  size_t waiting() const { return waiting_; }

 private:
  struct Waiter {
    uint64_t arrival = 0;
    Event woken;
  };

  // Of the first in a line: the lowest goes first.
  std::pair<uint64_t, uint64_t> place_of(const std::string& line) const;

  Rank rank_;
  std::string_view advice_;
  std::map<std::string, std::list<Waiter>> lines_;
  std::optional<std::string> first_line_;  // As of the last arrival, departure or poke.
  size_t waiting_ = 0;
  uint64_t arrivals_ = 0;
  std::string last_obstacle_;
};

}  // namespace dsec
