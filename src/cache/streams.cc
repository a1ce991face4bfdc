#include "cache/streams.h"

#include <algorithm>

namespace dsec::cache {

Run Streams::follow(Run read, uint64_t chunk_count) {
  // Up to here, the kernel's own read-ahead does.
  constexpr uint64_t kShortest = kMiB / kChunkBytes;
  constexpr uint64_t kFurthest = 16 * kMiB / kChunkBytes;
  // The kernel has two reads under way, which may arrive in either order.
  constexpr uint64_t kSlack = 8;

  auto* found = std::ranges::find_if(streams_, [&](const Stream& stream) {
    return stream.length > 0 && read.end + kSlack >= stream.next &&
           read.first <= stream.next + kSlack;
  });
  if (found == streams_.end()) {
    *--found = {read.first};
  }
  std::rotate(streams_.begin(), found, found + 1);
  Stream& stream = streams_.front();
  stream.length += std::min(read.size(), read.end - std::min(read.end, stream.next));
  stream.next = std::max(stream.next, read.end);

  const uint64_t lead = std::min(stream.length / 2, kFurthest);
  const uint64_t first = std::max(stream.fetched_until, stream.next);
  const uint64_t end = std::min(stream.next + lead, chunk_count);
  if (stream.length < kShortest || first >= end || first - stream.next > lead / 2) {
    return {};
  }
  stream.fetched_until = end;
  return {first, end};
}

}  // namespace dsec::cache
