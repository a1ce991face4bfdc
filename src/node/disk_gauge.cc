#include "node/disk_gauge.h"

#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include "os/tree.h"

namespace dsec {
namespace {

constexpr uint64_t kFullBelow = 8 * kMiB;

uint64_t rise(uint64_t& last, uint64_t now) {
  return now - std::min(now, std::exchange(last, now));
}

}  // namespace

DiskGauge::DiskGauge(int directory) : directory_(directory) { sample(); }

uint64_t DiskGauge::sample() {
  struct statfs status{};
  if (fstatfs(directory_, &status) < 0) {
    return 0;
  }
  const auto block = static_cast<uint64_t>(status.f_bsize);
  growth_ += rise(used_bytes_, (status.f_blocks - status.f_bfree) * block);
  growth_ += rise(used_inodes_, status.f_files - status.f_ffree) * kInodeCost;

  // Btrfs reports no inodes at all.
  const uint64_t by_inodes = status.f_files > 0 ? status.f_ffree * 16 * kKiB : UINT64_MAX;
  const uint64_t free_bytes = std::min(status.f_bavail * block, by_inodes);
  if (free_bytes < kFullBelow) {
    last_full_ = Clock::now();
  }
  return free_bytes;
}

}  // namespace dsec
