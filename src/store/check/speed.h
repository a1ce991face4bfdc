// How fast a store serves the two kinds of read that sandboxes cause.
#pragma once

#include "store/check/behaviours.h"

namespace dsec::store {

struct ReadSpeed {
  double small_median_ms = 0;  // 4 KiB at scattered places, one at a time.
  double small_p99_ms = 0;
  double large_bytes_per_second = 0;  // 1 MiB pieces, eight at a time.
};

// It reads what it has just written, so the store's own caches are warm. It checks every byte.
Result<ReadSpeed> measure_reads(const Views& views);

}  // namespace dsec::store
