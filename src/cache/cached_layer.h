// One layer on the node's disk: its index, and a sparse file of the chunks fetched so far.
//
// Every chunk is checked each time it is read. So nothing is ever synced, and a crash, a bad disk
// or an eviction at the wrong moment costs a fetch and nothing more.
#pragma once

#include <mutex>

#include "cache/messages.h"
#include "image/layer_index.h"
#include "os/mapping.h"

namespace dsec::cache {

using image::kChunkBytes;

// Chunks are evicted in groups of this many.
constexpr uint64_t kSegmentChunks = 64;

// Chunks, from `first` up to `end`.
struct Run {
  uint64_t first = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - first; }
  bool operator==(const Run&) const = default;
};

// Joins neighbours among sorted chunks into runs of at most `longest`.
std::vector<Run> runs_of(std::span<const uint64_t> chunks, uint64_t longest);

// Any thread may call any method.
class CachedLayer {
 public:
  // Writes the files, with no chunks. `folder` must outlive the layer.
  static Result<> create(int folder, const Layer& layer, std::string_view index);
  static Result<std::shared_ptr<CachedLayer>> load(int folder, LayerId id);
  static void remove_files(int folder, LayerId id);

  CachedLayer(int folder, Layer layer, Mapping mapping, image::LayerIndex index);

  uint64_t chunk_count() const { return image::chunks_in(layer.size_bytes); }
  uint64_t bytes_in(Run run) const;
  bool is_written(uint64_t chunk) const;
  bool has(uint64_t chunk) const { return is_written(chunk) || !index.carried(chunk).empty(); }

  // Reads those of `chunks` that are here and right into their places in `buffer`, which starts
  // at chunk `first`. The rest stay in the list.
  void read(std::vector<uint64_t>& chunks, uint64_t first, std::span<char> buffer);
  Result<> write(uint64_t first, std::string_view bytes);

  uint64_t used_bytes() const { return mapping_.bytes().size() + written_ * kChunkBytes; }

  // In seconds, of the wall clock, since files keep it too. Nothing, for an empty segment.
  size_t segment_count() const { return segments_.size(); }
  std::optional<int64_t> last_use(size_t segment) const;
  void evict(size_t segment);

  const Layer layer;
  const LayerId id;
  const image::LayerIndex index;

 private:
  struct Segment {
    std::atomic<uint64_t> written;
    std::atomic<int64_t> used_at;
  };

  Result<Fd> open_chunks() const;
  Result<> find_written();
  void mark(uint64_t chunk, bool written);

  int folder_;
  Mapping mapping_;
  std::vector<Segment> segments_;
  std::atomic<uint64_t> written_ = 0;
  std::mutex changing_;
};

using LayerPtr = std::shared_ptr<CachedLayer>;

}  // namespace dsec::cache
