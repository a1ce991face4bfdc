#include "node/load/stopwatch.h"

namespace dsec {

Duration most_stall(Duration timeout, const LoadPolicy& policy) {
  const double seconds = std::chrono::duration<double>(timeout).count() * policy.most_stall_ratio;
  // No less than the timeout, before which the agent ends nothing.
  return std::max(from_seconds(std::min(seconds + 2, 3600.0)), timeout);
}

uint64_t Stopwatch::most_stall_ms() const {
  return timing_.fair ? (most_stall(timing_.timeout, meters_.policy()) + 10s) / 1ms : 0;
}

void Stopwatch::restart() {
  meter_ = meters_.start(meter_->subject);
  still_before_ = timing_.stood_still();
}

Duration Stopwatch::elapsed() const {
  return Clock::now() - meter_->began - (timing_.stood_still() - still_before_);
}

Task<> Stopwatch::catch_up() {
  meters_.catch_up(*meter_);
  outside_wait_ = co_await timing_.outside_wait(meter_->began);
}

Task<Result<Duration>> Stopwatch::time_left() {
  const auto left = [&] { return timing_.timeout - elapsed() + (timing_.fair ? stalled() : 0ms); };
  if (timing_.fair && left() <= 0ms) {
    co_await catch_up();
  }
  has_run_out_ = left() <= 0ms;
  const bool is_hopeless = stalled() > most_stall(timing_.timeout, meters_.policy());
  co_return timing_.fair&& is_hopeless ? Duration::zero() : left();
}

Task<Result<>> Stopwatch::settle(protocol::Finished& finished) {
  constexpr Duration kSlack = 100ms;
  co_await catch_up();
  const Duration wall = std::chrono::microseconds(std::min<uint64_t>(finished.wall_us, 1ULL << 50));
  const Duration lost = std::min(stalled(), wall);
  const bool was_unwatched = timing_.rejoins && wall > elapsed() + kSlack;
  finished.stall_known = !was_unwatched;
  finished.stalled_us = lost / 1us;
  if (!timing_.fair || has_run_out_) {
    co_return ok();
  }
  if (was_unwatched && wall - lost > timing_.timeout) {
    co_return Failure(Error{Code::stalled,
                            "it ran past its timeout while the server was down, so its fair time "
                            "is not known; run it again, with a new step",
                            Executed::yes});
  }
  // The server's own measure decides, or a guest could claim this.
  if (finished.outcome == protocol::Outcome::timed_out &&
      elapsed() > most_stall(timing_.timeout, meters_.policy())) {
    co_return Failure(
        Error{Code::stalled,
              cat("the node is overloaded: it stalled this for ", lost / 1ms, " of ", wall / 1ms,
                  " ms (fair_clock.max_stall_ratio); run it again, with a new step"),
              Executed::yes});
  }
  co_return ok();
}

}  // namespace dsec
