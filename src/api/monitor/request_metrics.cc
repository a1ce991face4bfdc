#include "api/monitor/request_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <algorithm>
#include <unordered_map>

#include "api/monitor/activity.h"
#include "api/v1/routes.h"

namespace dsec::api::monitor {
namespace {

struct Outcomes {
  prometheus::Counter& ok;
  prometheus::Counter& caller_fault;
  prometheus::Counter& platform_fault;
};

struct RouteSeries {
  Outcomes outcomes;
  std::optional<Work> work;
  prometheus::Histogram* durations = nullptr;  // From its first success, since it has many series.
};

std::optional<Work> work_of(const Route& route) {
  constexpr std::string_view kOfCommands[] = {
      "/v1/sandboxes/{id}/commands", "/v1/sandboxes/{id}/processes", "/process.Process/Start"};
  if (route.method != "POST") {
    return std::nullopt;
  }
  if (std::ranges::count(kOfCommands, route.path) > 0) {
    return Work::command;
  }
  return route.path == "/v1/sandboxes" ? std::optional(Work::create) : std::nullopt;
}

prometheus::Labels labels_of(const Route& route) {
  return {{"method", std::string(route.method)}, {"route", std::string(route.path)}};
}

// The counters of /v1 and of errors are there from the start: increase() does not see the step that
// makes a series.
class RequestMetrics {
 public:
  RequestMetrics() {
    for (const Route& route : v1::routes()) {
      series_of(route);
    }
    for (const CodeTraits& code : all_codes()) {
      codes_.push_back(&errors_.Add({{"code", std::string(code.name)},
                                     {"fault", code.platform_fault ? "platform" : "caller"}}));
    }
  }

  void count(const Route& route, Duration duration, std::optional<Code> error) {
    RouteSeries& series = series_of(route);
    if (error) {
      count_error(series.outcomes, *error);
      return;
    }
    series.outcomes.ok.Increment();
    if (series.durations == nullptr) {
      const prometheus::Histogram::BucketBoundaries bounds{
          0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300};
      series.durations = &durations_.Add(labels_of(route), bounds);
    }
    series.durations->Observe(std::chrono::duration<double>(duration).count());
    if (series.work) {
      activity().note(*series.work, duration);
    }
  }

  void count_unrouted(Code error) { count_error(unrouted_, error); }
  std::vector<prometheus::MetricFamily> collect() const { return registry_.Collect(); }

 private:
  RouteSeries& series_of(const Route& route) {
    auto found = routes_.find(&route);
    if (found == routes_.end()) {
      found = routes_.emplace(&route, RouteSeries{add_outcomes(labels_of(route)), work_of(route)})
                  .first;
    }
    return found->second;
  }

  Outcomes add_outcomes(prometheus::Labels labels) {
    const auto add = [&](const char* outcome) -> prometheus::Counter& {
      labels["outcome"] = outcome;
      return requests_.Add(labels);
    };
    return {add("ok"), add("caller_fault"), add("platform_fault")};
  }

  void count_error(const Outcomes& outcomes, Code code) {
    const CodeTraits& known = traits(code);
    codes_[&known - all_codes().data()]->Increment();
    (known.platform_fault ? outcomes.platform_fault : outcomes.caller_fault).Increment();
    if (known.platform_fault) {
      activity().note_platform_fault();
    }
  }

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_ =
      prometheus::BuildCounter()
          .Name("dsec_requests_total")
          .Help("Requests that clients have sent to this node, and that have ended.")
          .Register(registry_);
  prometheus::Family<prometheus::Counter>& errors_ =
      prometheus::BuildCounter()
          .Name("dsec_errors_total")
          .Help("Of those requests, the ones that failed.")
          .Register(registry_);
  prometheus::Family<prometheus::Histogram>& durations_ =
      prometheus::BuildHistogram()
          .Name("dsec_request_duration_seconds")
          .Help("How long the successful ones took, to the end of the answer.")
          .Register(registry_);
  Outcomes unrouted_ = add_outcomes({{"method", "*"}, {"route", "none"}});
  std::unordered_map<const Route*, RouteSeries> routes_;
  std::vector<prometheus::Counter*> codes_;
};

RequestMetrics& request_metrics() {
  static RequestMetrics metrics;
  return metrics;
}

}  // namespace

void count_request(const Route& route, Duration duration, std::optional<Code> error) {
  request_metrics().count(route, duration, error);
}

void count_unrouted(Code error) { request_metrics().count_unrouted(error); }

std::vector<prometheus::MetricFamily> request_families() { return request_metrics().collect(); }

}  // namespace dsec::api::monitor
