#include "node/load/pressure.h"

#include <algorithm>

namespace dsec {
namespace {

// What commands leave free.
uint64_t margin_of(const MemoryGauge& memory) {
  return std::clamp(memory.capacity_bytes / 32, 16 * kMiB, 4 * kGiB);
}

}  // namespace

Pressure pressure_of(const MemoryGauge& memory) {
  const double margins =
      static_cast<double>(memory.free_bytes) / static_cast<double>(margin_of(memory));
  // File cache counts as free, but not if it is read again as soon as it is dropped. With much
  // free, the stall is that of sandboxes at their own limits.
  const bool is_thrashing = memory.stalled_share >= 0.2 && margins < 8;
  if (margins < 1) {
    return margins < 0.25 ? Pressure::critical : Pressure::holding;
  }
  if (margins < 3 || is_thrashing) {
    return margins < 2 ? Pressure::paging : Pressure::closed;
  }
  return margins < 4 ? Pressure::reclaiming : Pressure::none;
}

std::string_view name_of(Pressure pressure) {
  constexpr std::string_view kNames[] = {"none",   "reclaiming", "closed",
                                         "paging", "holding",    "critical"};
  return kNames[static_cast<size_t>(pressure)];
}

bool has_room_for(uint64_t bytes, Qos qos, const MemoryGauge& memory, const Appetites& running) {
  // Batch work leaves half of the room for the rest.
  const uint64_t pending = running.pending_bytes * (qos == Qos::batch ? 2 : 1);
  const bool is_wait_in_vain = running.pending_bytes == 0 && running.grown_bytes < bytes / 4;
  return memory.free_bytes >= margin_of(memory) + pending + bytes || is_wait_in_vain;
}

// An empty node has room for eight to each core, which keeps them all busy.
uint64_t usual_command_bytes(uint64_t capacity_bytes, unsigned cores) {
  return std::clamp(capacity_bytes / (8 * std::max(cores, 1U)), 256 * kMiB, kGiB);
}

}  // namespace dsec
