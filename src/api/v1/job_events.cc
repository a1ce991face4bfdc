#include "api/v1/job_events.h"

#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "base/scope_exit.h"

namespace dsec::api::v1 {

Task<Result<>> send_events(Call& call, JobState& job,
                           const std::function<Result<json::object>()>& last_line) {
  const ScopeExit stop_if_unwatched([&] { job.stop.request_stop(); });
  DSEC_CO_CHECK(co_await call.begin_lines());
  while (!job.ended.is_set()) {
    job.changed.clear();
    json::object line{{"event", "progress"},
                      {"stage", to_utf8(job.progress.stage)},
                      {"done_bytes", job.progress.done_bytes},
                      {"total_bytes", job.progress.total_bytes}};
    DSEC_CO_CHECK(co_await call.send_line(std::move(line)));
    co_await job.changed.wait(after(1s));
  }
  auto last = last_line();
  if (last) {
    (*last)["event"] = "done";
  }
  json::object line = last ? std::move(*last) : error_event(last.error());
  co_return co_await call.send_last_line(std::move(line));
}

}  // namespace dsec::api::v1
