#include "cli/eval/tally.h"

#include <condition_variable>

#include "cli/eval/report.h"

namespace dsec::cli {

EvalTally::EvalTally(uint64_t total) : total_(total) {
  clock_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    do {
      draw();
    } while (!stopped.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); }));
  });
}

void EvalTally::add(const json::object& result) {
  ++ended_;
  passed_ += has_status(result, TrialStatus::passed) ? 1 : 0;
  failed_ += has_status(result, TrialStatus::failed) ? 1 : 0;
}

void EvalTally::count(const json::object& result) {
  const std::lock_guard lock(mutex_);
  add(result);
}

void EvalTally::show_end(const json::object& result) {
  const std::lock_guard lock(mutex_);
  add(result);
  show_line(cat('[', ended_, '/', total_, "] ", describe_trial_result(result)));
  draw();
}

void EvalTally::draw() const {
  const auto seconds = (Clock::now() - began_) / 1s;
  bar_.show_share(cat(ended_, '/', total_, ": ", passed_, " passed, ", failed_, " failed, ",
                      seconds / 60, seconds % 60 < 10 ? ":0" : ":", seconds % 60),
                  ended_, total_);
}

}  // namespace dsec::cli
