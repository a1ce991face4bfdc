#include "api/monitor/activity.h"

#include <algorithm>
#include <cmath>

#include "node/node.h"

namespace dsec::api::monitor {
namespace {

// Of each bucket over the one before it.
constexpr double kGrowth = 1.04;

Timed summary_of(const Latencies& latencies) {
  return {latencies.count(), latencies.percentile(50), latencies.percentile(99)};
}

}  // namespace

void Latencies::add(Duration duration) {
  const double micros = std::max(std::chrono::duration<double, std::micro>(duration).count(), 1.0);
  const auto bucket = static_cast<size_t>(std::log(micros) / std::log(kGrowth));
  ++buckets_[std::min(bucket, buckets_.size() - 1)];
  ++count_;
}

std::optional<Duration> Latencies::percentile(unsigned percent) const {
  const uint64_t rank = std::max<uint64_t>((count_ * percent + 99) / 100, 1);
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) {
      return from_seconds(std::pow(kGrowth, static_cast<double>(bucket) + 0.5) / 1e6);
    }
  }
  return std::nullopt;
}

void Activity::end_interval(const Levels& levels) {
  if (samples_.size() == kMostSamples) {
    samples_.pop_front();
  }
  samples_.push_back({levels, summary_of(std::exchange(creates_, {})),
                      summary_of(std::exchange(commands_, {})),
                      std::exchange(platform_faults_, 0)});
}

Activity& activity() {
  static Activity of_process;
  return of_process;
}

Task<> sample_activity(Node& node) {
  for (Deadline due = Clock::now();;) {
    const MemoryGauge memory = node.admission().load().memory;
    const uint64_t free_bytes = std::min(memory.free_bytes, memory.capacity_bytes);
    activity().end_interval({.at = unix_millis() / 1000,
                             .sandboxes = node.sandboxes().live().size(),
                             .memory_used_bytes = memory.capacity_bytes - free_bytes,
                             .memory_total_bytes = memory.capacity_bytes});
    // After a standstill it leaves a gap, and does not catch up.
    due = std::max(due + kSampleInterval, after(kSampleInterval / 2));
    co_await sleep_for(due - Clock::now());
  }
}

}  // namespace dsec::api::monitor
