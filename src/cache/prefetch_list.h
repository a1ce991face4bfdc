// The chunks that a layer's sandboxes read first, in that order, as the store keeps them.
#pragma once

#include "cache/cached_layer.h"

namespace dsec::cache {

constexpr size_t kMostPrefetched = 256 * kMiB / kChunkBytes;
constexpr size_t kLargestPrefetchList = 256 * kKiB;

struct Hint {
  uint64_t chunk = 0;
  uint8_t credit = 0;  // How many more cold starts may leave it unread before it is dropped.

  bool operator==(const Hint&) const = default;
};

using PrefetchList = std::vector<Hint>;

std::string encode_prefetch_list(const PrefetchList& list);

// It is only a hint, so what is damaged, or from a later dsec, reads as empty.
PrefetchList decode_prefetch_list(std::string_view bytes, uint64_t chunk_count);

// After a cold start that read these chunks. Only one that is over counts against the others.
PrefetchList learn(const PrefetchList& known, std::span<const uint64_t> read, bool over);

// Few large reads, in about the list's order.
std::vector<Run> plan_prefetch(const PrefetchList& list);

}  // namespace dsec::cache
