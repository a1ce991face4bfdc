// Metrics that are read when a scrape asks for them.
#pragma once

#include <prometheus/metric_family.h>

#include <string_view>

namespace dsec::api::monitor {

class Readings {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // Begins a family. By Prometheus's convention, a name that ends in _total is a counter's.
  void describe(std::string_view name, std::string_view help) {
    families.push_back({std::string(name), std::string(help),
                        name.ends_with("_total") ? prometheus::MetricType::Counter
                                                 : prometheus::MetricType::Gauge});
  }

  // To the last family.
  void add(Labels labels, auto value) {
    const auto number = static_cast<double>(value);
    families.back().metric.push_back(
        {.label = std::move(labels), .counter = {number}, .gauge = {number}});
  }
  void add(std::string label, std::string_view word, auto value) {
    add(Labels{{std::move(label), std::string(word)}}, value);
  }

  // A family of one series.
  void single(std::string_view name, auto value, std::string_view help) {
    describe(name, help);
    add(Labels(), value);
  }

  std::vector<prometheus::MetricFamily> families;
};

// Under the names that Prometheus's own clients use.
void read_process(Readings& readings);

}  // namespace dsec::api::monitor
