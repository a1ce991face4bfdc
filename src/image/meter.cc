#include "image/meter.h"

namespace dsec::image {

Meter::Meter(ProgressSink sink, std::stop_token stop)
    : sink_(std::move(sink)), stop_(std::move(stop)) {}

void Meter::begin(std::string stage, uint64_t total_bytes) {
  progress_ = {std::move(stage), 0, total_bytes};
  report();
}

Result<> Meter::reach(uint64_t done_bytes) {
  if (stop_.stop_requested()) {
    return fail(Code::store_unavailable, "it was cancelled");
  }
  progress_.done_bytes = done_bytes;
  if (Clock::now() >= next_report_) {
    report();
  }
  return {};
}

void Meter::report() {
  next_report_ = after(100ms);
  if (sink_) {
    sink_(progress_);
  }
}

}  // namespace dsec::image
