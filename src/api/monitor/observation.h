// One request's time in a route's handler, for the log and the metrics.
#pragma once

#include "api/monitor/trace.h"
#include "api/route.h"

namespace dsec::api::monitor {

class Observation {
 public:
  // The route must be static. `sandbox` may be empty.
  Observation(const Call& call, const Route& route, std::string_view sandbox);

  // `counts` is false if it is counted elsewhere: at another node, or as the calls that it made.
  void end(const Result<>& handled, bool counts) const;

 private:
  const Call& call_;
  const Route& route_;
  Trace* trace_;
  Deadline began_ = Clock::now();
};

}  // namespace dsec::api::monitor
