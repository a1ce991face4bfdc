// Reads the sandboxes in which commands are running, from outside and in batches.
#pragma once

#include <list>
#include <map>

#include "async/event.h"
#include "async/workers.h"
#include "node/load/pressure.h"
#include "node/load/tallies.h"

namespace dsec {

// What one command runs in.
struct Metered {
  std::function<std::shared_ptr<const Resources>()> resources;  // It may give null, or another.
  double cores = 1;
  uint64_t memory_limit_bytes = 0;
  uint64_t expected_bytes = 0;
  bool was_paged_out = false;
  std::string job;
  bool is_exact = false;  // A timeout depends on it.
};

struct CommandMeter {
  Metered subject;
  Deadline began = Clock::now();
  StallTally tally;
  Appetite appetite{subject.expected_bytes, subject.memory_limit_bytes};
  std::shared_ptr<const Resources> read_from;
  Reading last;  // If there is `read_from`.
};

class Meters {
 public:
  explicit Meters(LoadPolicy policy) : policy_(policy) {}

  // It is read until it is dropped: at once if it is exact, and else after a few milliseconds.
  std::shared_ptr<CommandMeter> start(Metered subject);
  // On this thread, if it has been read before.
  void catch_up(CommandMeter& meter);

  Appetites appetites() const;
  uint64_t running() const { return meters_.size(); }
  uint64_t running_in(const std::string& job) const;
  Deadline last_start() const { return last_start_; }
  const LoadPolicy& policy() const { return policy_; }

  // Called when appetites() may have fallen.
  std::function<void()> on_change = [] {};
  // Waits for memory are the node's doing until then.
  Deadline short_of_memory_until;

 private:
  Task<> keep_reading();
  void take(CommandMeter& meter, std::shared_ptr<const Resources> from, const Reading& reading);

  LoadPolicy policy_;
  std::list<std::weak_ptr<CommandMeter>> meters_;
  std::map<std::string, uint64_t> jobs_;
  Deadline last_start_;
  bool is_reading_ = false;
  Workers readers_{"dsec-meter", 1};
};

}  // namespace dsec
