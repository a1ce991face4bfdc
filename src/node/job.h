// Long work on another thread, whose progress a client watches.
#pragma once

#include "async/event.h"
#include "image/meter.h"

namespace dsec {

struct JobState {
  ImportProgress progress{"queued"};
  Event changed;  // Set on progress and at the end. Its one watcher clears it.
  Event ended;
  std::stop_source stop;
};

template <class T>
struct Job : JobState {
  std::optional<Result<T>> result;

  void end(Result<T> outcome) {
    result = std::move(outcome);
    changed.set();
    ended.set();
  }
};

// For the thread that does the work.
inline image::Meter meter_for(const std::shared_ptr<JobState>& job) {
  const auto report = [job](const ImportProgress& progress) {
    post([job, progress] {
      job->progress = progress;
      job->changed.set();
    });
  };
  return {report, job->stop.get_token()};
}

}  // namespace dsec
