// The free space of the state directory's file system.
#pragma once

#include "base/units.h"

namespace dsec {

class DiskGauge {
 public:
  explicit DiskGauge(int directory);

  // Looks again, and gives the free bytes.
  uint64_t sample();

  // The sum of every rise in use seen so far. No sandbox can have grown by more, unless
  // something else shrank at the same moment.
  uint64_t growth() const { return growth_; }

  bool was_full_since(Deadline time) const { return last_full_ >= time; }

 private:
  int directory_;
  uint64_t used_bytes_ = UINT64_MAX;
  uint64_t used_inodes_ = UINT64_MAX;
  uint64_t growth_ = 0;
  Deadline last_full_ = Deadline::min();
};

}  // namespace dsec
