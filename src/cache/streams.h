// Notices reads that follow one another through a layer, and says what to fetch ahead of them.
#pragma once

#include <array>

#include "cache/cached_layer.h"

namespace dsec::cache {

class Streams {
 public:
  // What is worth fetching after this read; mostly nothing. A stream is never fetched further
  // ahead than half of what it has read, which bounds the waste when it stops.
  Run follow(Run read, uint64_t chunk_count);

 private:
  struct Stream {
    uint64_t next = 0;
    uint64_t length = 0;
    uint64_t fetched_until = 0;
  };

  std::array<Stream, 16> streams_{};  // The latest first.
};

}  // namespace dsec::cache
