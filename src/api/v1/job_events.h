// Long work, answered as lines of events.
#pragma once

#include "api/route.h"

namespace dsec::api::v1 {

// Sends progress until the job ends, and then what `last_line` gives. A client that goes away
// cancels it.
Task<Result<>> send_events(Call& call, JobState& job,
                           const std::function<Result<json::object>()>& last_line);

template <class T>
Task<Result<>> follow(Call& call, Started<T> started, json::object (*render)(const T&)) {
  DSEC_CO_TRY(job, started);
  const std::function<Result<json::object>()> last_line = [&] { return job->result->map(render); };
  co_return co_await send_events(call, *job, last_line);
}

}  // namespace dsec::api::v1
