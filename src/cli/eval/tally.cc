#include "cli/eval/tally.h"

#include <condition_variable>

#include "cli/eval/report.h"
#include "os/file.h"

namespace dsec::cli {

EvalTally::EvalTally(uint64_t total) : total_(total) {
  if (isatty(STDERR_FILENO) == 0) {
    return;
  }
  bar_.emplace();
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
  write_line(cat('[', ended_, '/', total_, "] ", describe_trial_result(result)));
}

void EvalTally::show_notice(std::string_view text) {
  const std::lock_guard lock(mutex_);
  write_line("dsec: " + printable(text));
}

void EvalTally::write_line(std::string_view text) {
  if (bar_) {
    bar_.emplace();  // The old one clears its line.
  }
  // A closed pipe is no reason to stop: the report has all of this.
  static_cast<void>(write_all(STDERR_FILENO, cat(text, '\n')));
  draw();
}

void EvalTally::draw() {
  if (!bar_) {
    return;
  }
  constexpr uint64_t kWidth = 24;
  std::string bar(ended_ * kWidth / total_, '#');
  bar.resize(kWidth, '.');
  const auto seconds = (Clock::now() - began_) / 1s;
  bar_->show(cat('[', bar, "] ", ended_, '/', total_, ": ", passed_, " passed, ", failed_,
                 " failed, ", seconds / 60, seconds % 60 < 10 ? ":0" : ":", seconds % 60),
             0, 0);
}

}  // namespace dsec::cli
