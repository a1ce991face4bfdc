#include "node/disk_gauge.h"

#include <sys/vfs.h>

#include "base/log.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

constexpr const char* kReserveFile = "reserve";
constexpr uint64_t kReserveBytes = 64 * kMiB;
constexpr uint64_t kFullBelow = 8 * kMiB;

uint64_t rise(uint64_t& last, uint64_t now) {
  return now - std::min(now, std::exchange(last, now));
}

}  // namespace

DiskGauge::DiskGauge(int directory)
    : directory_(directory), has_reserve_(faccessat(directory, kReserveFile, F_OK, 0) == 0) {
  sample();
}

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
  keep_reserve(free_bytes);
  return free_bytes;
}

void DiskGauge::keep_reserve(uint64_t free_bytes) {
  if (has_reserve_ && free_bytes < kFullBelow) {
    log_warning("the state directory's disk is full");
    unlinkat(directory_, kReserveFile, 0);
    has_reserve_ = false;
  } else if (!has_reserve_ && free_bytes > 3 * kReserveBytes) {
    has_reserve_ = true;
    if (const auto file = open_at(directory_, kReserveFile, O_WRONLY | O_CREAT, 0600)) {
      fallocate(file->get(), 0, 0, kReserveBytes);
    }
  }
}

}  // namespace dsec
