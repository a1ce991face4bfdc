#include "api/monitor/observation.h"

#include "api/monitor/request_metrics.h"

namespace dsec::api::monitor {

Observation::Observation(const Call& call, const Route& route, std::string_view sandbox)
    : call_(call), route_(route), trace_(Trace::of(call.exchange)) {
  if (trace_ != nullptr) {
    trace_->route = route.path;
    trace_->project = auth::shown_project(call.caller.project);
    trace_->sandbox = sandbox;
  }
}

void Observation::end(const Result<>& handled, bool counts) const {
  const std::optional<Error> error = handled ? call_.reported : handled.error();
  if (counts) {
    count_request(route_, Clock::now() - began_, error ? std::optional(error->code) : std::nullopt);
  }
  if (trace_ != nullptr) {
    trace_->is_counted = true;
    trace_->error = error;
  }
}

}  // namespace dsec::api::monitor
