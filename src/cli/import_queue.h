// Decides which import of a list goes next, and what a failure leads to. It is told the time.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "base/units.h"
#include "cli/import_list.h"

namespace dsec::cli {

// Names the registry of a source in messages. Empty for a source that has none.
std::string origin_of(std::string_view source);

class ImportQueue {
 public:
  struct Attempt {
    size_t index;    // Of the entry.
    uint64_t round;  // How many pauses its registry had been given at its start.
  };

  static constexpr unsigned kMostTries = 4;
  static constexpr Duration kFirstPause = 1s;
  static constexpr Duration kLongestPause = 10min;

  // A registry that limits requests for `rate_limit_wait` on end fails all its entries.
  ImportQueue(const std::vector<ListEntry>& entries, Duration rate_limit_wait);

  // Nothing if all that is left must wait.
  std::optional<Attempt> take(Deadline now);

  void succeed(const Attempt& attempt);

  struct Verdict {
    bool is_final = false;
    std::optional<Duration> pause;  // A new one, for every entry of the registry.
    size_t others_failed = 0;       // Entries of the registry that were given up with it.
  };
  Verdict fail(const Attempt& attempt, const Error& error, Deadline now);

  bool finished() const { return succeeded_ + failures_.size() == origins_.size(); }
  size_t succeeded() const { return succeeded_; }
  // The last error of each entry that was given up, by its index.
  const std::map<size_t, std::string>& failures() const { return failures_; }

 private:
  struct Origin {
    std::deque<size_t> ready;
    uint64_t round = 0;
    // While it is limiting requests, one attempt at a time asks whether it still is.
    std::optional<Deadline> limited_since;
    Deadline paused_until;
    Duration pause{};
    bool probing = false;
    bool given_up = false;
  };

  Verdict wait_out_limit(const Attempt& attempt, const Error& error, Deadline now);

  Duration rate_limit_wait_;
  std::map<std::string, Origin> by_name_;
  std::vector<Origin*> origins_;  // Of each entry.
  std::vector<unsigned> tries_;
  std::multimap<Deadline, size_t> delayed_;
  size_t succeeded_ = 0;
  std::map<size_t, std::string> failures_;
};

}  // namespace dsec::cli
