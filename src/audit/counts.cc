#include "audit/counts.h"

#include "agent/protocol/witnessed.h"

namespace dsec::audit {
namespace {

// A loop that waits for a server to start is refused too, but it sleeps between its tries.
constexpr uint64_t kLeastScan = 500;
constexpr uint64_t kLeastScanRate = 200;
constexpr uint64_t kSureScan = 10'000;
constexpr uint64_t kFloodOfConnections = 20'000;

uint64_t growth(uint64_t before, uint64_t now) { return now - std::min(before, now); }

}  // namespace

std::vector<Sighting> judge_traces(const Traces& before, const Traces& now, Duration active,
                                   uint64_t pids_limit) {
  std::vector<Sighting> sightings;
  if (const uint64_t count = growth(before.unrouted, now.unrouted); count > 0) {
    sightings.push_back({FindingKind::denied_connection,
                         "a connection or a name lookup, with no network", 0, count});
  }
  const uint64_t refused = growth(before.refused, now.refused);
  const auto active_ms = static_cast<uint64_t>(std::max<int64_t>(active / 1ms, 0));
  if (refused >= kSureScan ||
      (refused >= kLeastScan && refused * 1000 >= kLeastScanRate * active_ms)) {
    sightings.push_back({FindingKind::port_scan, "tries of closed ports", 0, refused});
  }
  if (const uint64_t count = growth(refused, growth(before.connections, now.connections));
      count >= kFloodOfConnections) {
    sightings.push_back({FindingKind::flood, "connections", 0, count});
  }
  if (now.most_processes >= pids_limit && before.most_processes < pids_limit) {
    sightings.push_back({FindingKind::flood, cat("processes, up to the limit of ", pids_limit)});
  }
  if (now.disk_is_full && !before.disk_is_full) {
    sightings.push_back({FindingKind::flood, "disk, up to the limit"});
  }
  if (now.is_unwitnessed && !before.is_unwitnessed) {
    sightings.push_back({FindingKind::gap, "its denied system calls were not counted", 0, 1, true});
  }
  const size_t rows = std::min({now.denied_calls.size(), now.denied_last_at_us.size(),
                                std::size(protocol::kWitnessedCalls)});
  for (size_t row = 0; row < rows; ++row) {
    const uint64_t earlier = row < before.denied_calls.size() ? before.denied_calls[row] : 0;
    if (const uint64_t count = growth(earlier, now.denied_calls[row]); count > 0) {
      sightings.push_back({FindingKind::denied_syscall,
                           std::string(protocol::kWitnessedCalls[row].name),
                           static_cast<int64_t>(now.denied_last_at_us[row]), count});
    }
  }
  return sightings;
}

}  // namespace dsec::audit
