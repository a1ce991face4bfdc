// Keeps one command's time: what it has lost to the platform, and with the fair clock, its timeout.
#pragma once

#include "agent/protocol/messages.h"
#include "node/load/meters.h"

namespace dsec {

struct Timing {
  Duration timeout{};
  bool fair = false;
  bool rejoins = false;  // It may have been running unwatched.
  std::function<Duration()> stood_still = [] { return Duration::zero(); };
  // For the store, or for a service that was itself stalled.
  std::function<Task<Duration>(Deadline since)> outside_wait;
};

// Past this, a command with the fair clock is ended as a platform fault.
Duration most_stall(Duration timeout, const LoadPolicy& policy);

class Stopwatch {
 public:
  Stopwatch(Meters& meters, Metered subject, Timing timing)
      : meters_(meters), timing_(std::move(timing)) {
    subject.is_exact = timing_.fair;
    meter_ = meters.start(std::move(subject));
  }

  // It has only now begun.
  void restart();

  // As TimeLeft.
  Task<Result<Duration>> time_left();

  // Fills in its stall. An error means that the result may be the load's doing.
  Task<Result<>> settle(protocol::Finished& finished);

  // For the agent's own deadline, which holds while no server runs.
  uint64_t most_stall_ms() const;

 private:
  Duration elapsed() const;
  Duration stalled() const { return meter_->tally.stalled(elapsed(), outside_wait_); }
  Task<> catch_up();

  Meters& meters_;
  std::shared_ptr<CommandMeter> meter_;
  Timing timing_;
  Duration still_before_ = timing_.stood_still();
  Duration outside_wait_{};
  bool has_run_out_ = false;
};

}  // namespace dsec
