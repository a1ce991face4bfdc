#include "cache/shelf.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec::cache {
namespace {

// From a create's Open to its mount, and from a warm to its job.
constexpr Duration kLinger = 2min;

}  // namespace

Result<std::unique_ptr<Shelf>> Shelf::open(Fd folder, OpenCounts& open_counts) {
  auto shelf = std::make_unique<Shelf>();
  DSEC_TRY(names, list_directory(folder.get()));
  for (const std::string& name : names) {
    const auto id = parse_number<LayerId>(name.substr(0, 16), 16);
    struct stat status{};
    if (id && fstatat(folder.get(), name.c_str(), &status, 0) == 0) {
      Entry& entry = shelf->entries_[*id];
      entry.bytes += static_cast<uint64_t>(status.st_blocks) * 512;
      entry.used_at = std::max<int64_t>(entry.used_at, status.st_mtime);
    }
  }
  shelf->folder_ = std::move(folder);
  shelf->open_counts_ = &open_counts;
  for (const auto& [layer, count] : open_counts.slots) {
    if (layer == 0) {
      break;
    }
    if (count > 0) {
      shelf->entries_[layer].opens = count;
      shelf->find(layer);  // Loaded, its chunks can be evicted.
    }
  }
  shelf->promised_ = shelf->used_bytes();
  return shelf;
}

void Shelf::set_size(uint64_t bytes) {
  struct statvfs disk{};
  fstatvfs(folder_.get(), &disk);
  size_ = bytes != 0 ? bytes : disk.f_blocks * disk.f_frsize / 4;
  make_room(0);
}

Result<LayerPtr> Shelf::load(Lock& lock, LayerId id, const std::function<Result<LayerPtr>()>& how) {
  no_longer_busy_.wait(lock, [&] { return !entries_[id].busy; });
  Entry& entry = entries_[id];
  entry.wanted_until = after(kLinger);
  if (entry.loaded) {
    return entry.loaded;
  }
  entry.busy = true;
  lock.unlock();
  auto loaded = how();
  lock.lock();
  entry.busy = false;
  entry.loaded = loaded.value_or(nullptr);
  if (!loaded && entry.bytes == 0 && entry.opens == 0) {
    entries_.erase(id);
  }
  no_longer_busy_.notify_all();
  return loaded;
}

Result<LayerPtr> Shelf::load_or_fetch(const Layer& layer, const FetchIndex& fetch_index) {
  const LayerId id = id_of(layer.digest);
  if (auto found = CachedLayer::load(folder_.get(), id); found && (*found)->layer == layer) {
    return found;
  }
  DSEC_TRY(index, fetch_index());
  make_room(index.size());
  const ScopeExit written([&] { writing_ -= index.size(); });
  auto created = CachedLayer::create(folder_.get(), layer, index);
  if (!created) {
    const std::lock_guard lock(evicting_);
    evict_down_to(used_bytes() / 2);
    created = CachedLayer::create(folder_.get(), layer, index);
  }
  if (!created) {
    return fail(Code::node_exhausted,
                "the cache cannot keep a layer's index: ", created.error().message,
                "; free some of the disk that holds the server's state directory");
  }
  return CachedLayer::load(folder_.get(), id);
}

Result<LayerPtr> Shelf::obtain(const Layer& layer, const FetchIndex& fetch_index) {
  Lock lock(mutex_);
  DSEC_TRY(loaded,
           load(lock, id_of(layer.digest), [&] { return load_or_fetch(layer, fetch_index); }));
  if (loaded->layer.digest != layer.digest) {
    return fail(Code::internal, "layers ", layer.digest, " and ", loaded->layer.digest,
                " start alike, and cannot both be on one node");
  }
  return loaded;
}

LayerPtr Shelf::find(LayerId id) {
  Lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) {
    return nullptr;
  }
  // One that is busy and not open may be waiting for the store, which the caller must not.
  if (const Entry& entry = found->second; entry.loaded || (entry.busy && entry.opens == 0)) {
    return entry.loaded;
  }
  return load(lock, id, [&] { return CachedLayer::load(folder_.get(), id); }).value_or(nullptr);
}

void Shelf::expect_open(LayerId id) {
  const Lock lock(mutex_);
  Entry& entry = entries_.at(id);
  entry.expected = entry.opens == 0;
}

void Shelf::note_open(LayerId id, bool opened) {
  const Lock lock(mutex_);
  if (const auto found = entries_.find(id); found != entries_.end()) {
    found->second.expected = false;
    uint64_t& opens = found->second.opens;
    opens = opened ? opens + 1 : std::max<uint64_t>(opens, 1) - 1;
    open_counts_->set(id, opens);
  }
}

bool Shelf::is_open(LayerId id) const {
  const Lock lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.opens > 0;
}

uint64_t Shelf::used_bytes() const {
  const Lock lock(mutex_);
  uint64_t bytes = 0;
  for (const auto& [id, entry] : entries_) {
    bytes += entry.used_bytes();
  }
  return bytes;
}

uint64_t Shelf::used_bytes(LayerId id) const {
  const Lock lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() ? found->second.used_bytes() : 0;
}

void Shelf::keep(CachedLayer& layer, uint64_t first, std::string_view bytes) {
  const bool kept = make_room(bytes.size()) && layer.write(first, bytes);
  writing_ -= bytes.size();
  refusals_ += kept ? 0 : 1;
}

bool Shelf::make_room(uint64_t bytes) {
  const std::lock_guard lock(evicting_);
  if (promised_ + bytes > size_) {
    // A tenth at a time, since finding the oldest takes a pass over everything.
    const uint64_t goal = size_ - size_ / 10;
    evict_down_to(goal - std::min(goal, bytes));
    promised_ = writing_;  // First, so that a write that ends meanwhile is counted.
    promised_ += used_bytes();
  }
  promised_ += bytes;
  writing_ += bytes;
  return promised_ <= size_;
}

void Shelf::evict_down_to(uint64_t bytes) {
  struct Victim {
    int64_t used_at;
    LayerId id;
    std::optional<size_t> segment;  // Nothing: the whole layer.
  };
  std::vector<Victim> victims;
  uint64_t used = 0;
  Lock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    used += entry.used_bytes();
    if (!entry.loaded) {
      victims.push_back({entry.used_at, id});
    }
    for (size_t segment = 0; entry.loaded && segment < entry.loaded->segment_count(); ++segment) {
      if (const auto used_at = entry.loaded->last_use(segment)) {
        victims.push_back({*used_at, id, segment});
      }
    }
  }
  lock.unlock();
  std::ranges::stable_sort(victims, {}, &Victim::used_at);
  for (auto victim = victims.begin(); victim != victims.end() && used > bytes; ++victim) {
    lock.lock();
    const auto found = entries_.find(victim->id);
    const LayerPtr layer = found != entries_.end() ? found->second.loaded : nullptr;
    if (found != entries_.end() && !layer && found->second.is_idle()) {
      used -= std::min(used, found->second.bytes);
      CachedLayer::remove_files(folder_.get(), victim->id);
      entries_.erase(found);
    }
    lock.unlock();
    if (layer && victim->segment) {
      const uint64_t before = layer->used_bytes();
      layer->evict(*victim->segment);
      used -= std::min(used, before - std::min(before, layer->used_bytes()));
    }
  }
}

void Shelf::unload_idle() {
  const Lock lock(mutex_);
  for (auto& [id, entry] : entries_) {
    if (entry.loaded && entry.is_idle() && Clock::now() > entry.wanted_until) {
      entry.bytes = entry.used_bytes();
      entry.used_at = time(nullptr);
      entry.loaded.reset();
      entry.expected = false;
    }
  }
}

uint64_t Shelf::drop(const std::function<bool(LayerId)>& unwanted) {
  std::vector<LayerId> closed;
  Lock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.opens == 0) {
      closed.push_back(id);
    }
  }
  lock.unlock();
  std::erase_if(closed, std::not_fn(unwanted));
  uint64_t freed = 0;
  for (const LayerId id : closed) {
    const Lock removing(mutex_);
    if (const auto found = entries_.find(id);
        found != entries_.end() && found->second.is_idle() && !found->second.expected) {
      freed += found->second.used_bytes();
      CachedLayer::remove_files(folder_.get(), id);
      entries_.erase(found);
    }
  }
  return freed;
}

}  // namespace dsec::cache
