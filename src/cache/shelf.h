// All the layers on the node's disk, kept within a size by evicting what was used longest ago.
#pragma once

#include <condition_variable>
#include <map>

#include "cache/cached_layer.h"
#include "cache/open_counts.h"

namespace dsec::cache {

// Any thread may call any method.
class Shelf {
 public:
  static Result<std::unique_ptr<Shelf>> open(Fd folder, OpenCounts& open_counts);

  // Zero: a quarter of the disk.
  void set_size(uint64_t bytes);
  uint64_t size() const { return size_; }

  // Calls `fetch_index` if need be, once however many ask. The layer stays for some minutes.
  using FetchIndex = std::function<Result<std::string>()>;
  Result<LayerPtr> obtain(const Layer& layer, const FetchIndex& fetch_index);

  // Null unless it is on the disk.
  LayerPtr find(LayerId id);

  // Keeps `drop` from a layer that is about to be mounted.
  void expect_open(LayerId id);

  // The kernel has opened or closed its file. An open layer keeps its index.
  void note_open(LayerId id, bool opened);
  bool is_open(LayerId id) const;

  // Writes chunks if there is room, or room can be made.
  void keep(CachedLayer& layer, uint64_t first, std::string_view bytes);
  uint64_t refusals() const { return refusals_; }

  uint64_t used_bytes() const;
  uint64_t used_bytes(LayerId id) const;

  // Frees the memory of layers that have been closed for a while.
  void unload_idle();

  // Removes each closed layer for which `unwanted` says so. Gives the bytes freed.
  uint64_t drop(const std::function<bool(LayerId)>& unwanted);

 private:
  struct Entry {
    LayerPtr loaded;
    uint64_t bytes = 0;  // These two count while it is not loaded.
    int64_t used_at = 0;
    uint64_t opens = 0;
    bool busy = false;  // Being fetched or loaded.
    bool expected = false;
    Deadline wanted_until;

    uint64_t used_bytes() const { return loaded ? loaded->used_bytes() : bytes; }
    bool is_idle() const { return opens == 0 && !busy && loaded.use_count() <= 1; }
  };

  using Lock = std::unique_lock<std::mutex>;

  Result<LayerPtr> load(Lock& lock, LayerId id, const std::function<Result<LayerPtr>()>& how);
  Result<LayerPtr> load_or_fetch(const Layer& layer, const FetchIndex& fetch_index);
  bool make_room(uint64_t bytes);
  void evict_down_to(uint64_t bytes);

  Fd folder_;
  OpenCounts* open_counts_ = nullptr;
  std::atomic<uint64_t> size_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable no_longer_busy_;
  std::map<LayerId, Entry> entries_;
  std::atomic<uint64_t> refusals_ = 0;
  std::mutex evicting_;
  // What was used when last counted, and all that room was made for since.
  uint64_t promised_ = 0;
  std::atomic<uint64_t> writing_ = 0;  // What room was made for, and is not yet written.
};

}  // namespace dsec::cache
