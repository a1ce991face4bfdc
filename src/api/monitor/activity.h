// The last half hour of a node's work, for charts that need no Prometheus.
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "async/task.h"

namespace dsec {
class Node;
}

namespace dsec::api::monitor {

constexpr Duration kSampleInterval = 5s;
constexpr size_t kMostSamples = 360;

enum class Work { create, command };

// Any number of durations, in fixed room. A percentile is within 2% of the true one.
class Latencies {
 public:
  void add(Duration duration);
  uint64_t count() const { return count_; }
  // By nearest rank. Nothing if there are none.
  std::optional<Duration> percentile(unsigned percent) const;

 private:
  std::array<uint32_t, 768> buckets_{};  // From a microsecond to months.
  uint64_t count_ = 0;
};

struct Timed {
  uint64_t count = 0;
  std::optional<Duration> p50;
  std::optional<Duration> p99;
};

// At the end of an interval.
struct Levels {
  int64_t at = 0;  // In Unix seconds.
  uint64_t sandboxes = 0;
  uint64_t memory_used_bytes = 0;
  uint64_t memory_total_bytes = 0;
};

struct Sample {
  Levels levels;
  Timed creates;
  Timed commands;
  uint64_t platform_faults = 0;
};

class Activity {
 public:
  void note(Work work, Duration duration) {
    (work == Work::create ? creates_ : commands_).add(duration);
  }
  void note_platform_fault() { ++platform_faults_; }
  void end_interval(const Levels& levels);

  const std::deque<Sample>& samples() const { return samples_; }  // Oldest first.

 private:
  Latencies creates_;
  Latencies commands_;
  uint64_t platform_faults_ = 0;
  std::deque<Sample> samples_;
};

// This process's.
Activity& activity();

// Ends an interval now, and then for as long as the loop runs.
Task<> sample_activity(Node& node);

}  // namespace dsec::api::monitor
