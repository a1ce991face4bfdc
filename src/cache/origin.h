// The store, as the cache reads it: readers are kept open while they are in use, and work.
#pragma once

#include <map>

#include "cache/cached_layer.h"
#include "store/object_store.h"

namespace dsec::cache {

// Any thread may call any method.
class Origin {
 public:
  // Requests under way finish with the old settings.
  Result<> configure(const Configure& settings);
  std::shared_ptr<ObjectStore> store() const;

  // One attempt. Gives fewer bytes if the layer's object ends early.
  Result<size_t> read(const Layer& layer, uint64_t offset, std::span<char> buffer);
  Result<std::string> read_index(const Layer& layer);

  // After wrong bytes: the object may since have been replaced by a right one.
  void reopen(const Layer& layer);

  // The same, without waiting: its reader may be stuck in a mount that has since been replaced.
  void distrust(const Layer& layer);

  // An open file keeps a store from being unmounted.
  void close_idle();

  uint64_t fetches() const { return fetches_; }
  uint64_t fetched_bytes() const { return fetched_bytes_; }

 private:
  struct Reader {
    std::shared_ptr<ObjectStore> store;
    std::unique_ptr<ObjectReader> object;
    std::atomic<Deadline> used_at;
    bool trusted = true;
  };

  Result<std::shared_ptr<Reader>> reader_of(const Layer& layer);

  mutable std::mutex mutex_;
  std::shared_ptr<ObjectStore> store_;
  std::map<std::string, std::shared_ptr<Reader>> readers_;
  std::atomic<uint64_t> fetches_ = 0;
  std::atomic<uint64_t> fetched_bytes_ = 0;
};

}  // namespace dsec::cache
