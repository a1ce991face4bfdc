// Reports an import's progress, and is where a cancelled import notices.
#pragma once

#include "base/units.h"
#include "image/image.h"

namespace dsec::image {

class Meter {
 public:
  Meter(ProgressSink sink, std::stop_token stop);

  void begin(std::string stage, uint64_t total_bytes = 0);

  // These report at most ten times a second, and fail once the import is cancelled.
  Result<> reach(uint64_t done_bytes);
  Result<> advance(uint64_t bytes) { return reach(progress_.done_bytes + bytes); }

 private:
  void report();

  ProgressSink sink_;
  std::stop_token stop_;
  ImportProgress progress_;
  Deadline next_report_;
};

}  // namespace dsec::image
