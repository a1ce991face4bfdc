// Fetches ahead of reads: what earlier cold starts read, anywhere, and what follows in a stream.
#pragma once

#include <unordered_set>

#include "cache/fetcher.h"
#include "cache/prefetch_list.h"
#include "cache/streams.h"

namespace dsec::cache {

// An empty list if the store has none.
Result<PrefetchList> read_prefetch_list(ObjectStore& store, const Layer& layer);

// Any thread may call any method.
class Prefetcher {
 public:
  Prefetcher(Shelf& shelf, Origin& origin, Fetcher& fetcher)
      : shelf_(shelf), origin_(origin), fetcher_(fetcher) {}

  // The layer is about to be mounted, so the kernel has none of it and every read will be seen.
  void begin_cold_start(const LayerPtr& layer, PrefetchList known);

  void note_read(const LayerPtr& layer, Run run);

  // Blocks. Writes the lists that have changed and settled; with `now`, all that have changed.
  void save(bool now);

 private:
  struct Lesson {
    Layer layer;
    PrefetchList known;
    PrefetchList saved;
    std::vector<uint64_t> read;
    std::unordered_set<uint64_t> seen;
    Deadline began;
    Deadline ends;
    Deadline last_read;
    Deadline next_save;
    size_t saved_count = 0;
  };

  Shelf& shelf_;
  Origin& origin_;
  Fetcher& fetcher_;
  std::mutex mutex_;
  std::map<LayerId, Lesson> lessons_;
  std::map<LayerId, Streams> streams_;
  std::mutex saving_;
};

}  // namespace dsec::cache
