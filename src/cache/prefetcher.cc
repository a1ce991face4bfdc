#include "cache/prefetcher.h"

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "image/stored_layers.h"

namespace dsec::cache {
namespace {

// From the first read. A model thinks between its commands, so this is some dozens of them.
constexpr Duration kLessonLength = 5min;
constexpr Duration kSettling = 500ms;

PrefetchList by_chunk(PrefetchList list) {
  std::ranges::sort(list, {}, &Hint::chunk);
  return list;
}

}  // namespace

Result<PrefetchList> read_prefetch_list(ObjectStore& store, const Layer& layer) {
  const auto bytes = store.get(image::prefetch_key(layer), kLargestPrefetchList);
  if (!bytes && bytes.error().code == Code::store_unavailable) {
    return Failure(bytes.error());
  }
  return decode_prefetch_list(bytes.value_or(""), image::chunks_in(layer.size_bytes));
}

void Prefetcher::begin_cold_start(const LayerPtr& layer, PrefetchList known) {
  for (const Run run : plan_prefetch(known)) {
    fetcher_.fetch_soon(layer, run, Fetcher::Urgency::prefetch);
  }
  const std::lock_guard lock(mutex_);
  lessons_.try_emplace(layer->id, Lesson{.layer = layer->layer,
                                         .known = known,
                                         .saved = known,
                                         .began = Clock::now(),
                                         .ends = kNever});
}

void Prefetcher::note_read(const LayerPtr& layer, Run run) {
  if (run.size() == 1 && !layer->index.carried(run.first).empty()) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (const auto found = lessons_.find(layer->id); found != lessons_.end()) {
    Lesson& lesson = found->second;
    lesson.last_read = Clock::now();
    lesson.ends = std::min(lesson.ends, after(kLessonLength));
    for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
      if (lesson.read.size() < kMostPrefetched && layer->index.carried(chunk).empty() &&
          lesson.seen.insert(chunk).second) {
        lesson.read.push_back(chunk);
      }
    }
  }
  const Run ahead = streams_[layer->id].follow(run, layer->chunk_count());
  lock.unlock();
  constexpr uint64_t kPiece = kMiB / kChunkBytes;
  for (uint64_t first = ahead.first; first < ahead.end; first += kPiece) {
    fetcher_.fetch_soon(layer, {first, std::min(first + kPiece, ahead.end)},
                        Fetcher::Urgency::stream);
  }
}

void Prefetcher::save(bool now) {
  const std::lock_guard saving(saving_);
  std::vector<std::pair<std::string, std::string>> objects;
  std::unique_lock lock(mutex_);
  std::erase_if(streams_, [&](const auto& entry) { return !shelf_.is_open(entry.first); });
  for (auto entry = lessons_.begin(); entry != lessons_.end();) {
    Lesson& lesson = entry->second;
    const Deadline time = Clock::now();
    const bool unmounted = !shelf_.is_open(entry->first) &&
                           (!lesson.read.empty() || time > lesson.began + kLessonLength);
    const bool over = unmounted || time > lesson.ends;
    const bool due = now || (time > lesson.last_read + kSettling && time > lesson.next_save);
    if (!lesson.read.empty() && (over || (due && lesson.read.size() > lesson.saved_count))) {
      PrefetchList list = learn(lesson.known, lesson.read, over);
      // Many nodes start one image at once, and have nothing to tell each other.
      if (by_chunk(list) != by_chunk(lesson.saved)) {
        objects.emplace_back(image::prefetch_key(lesson.layer), encode_prefetch_list(list));
        lesson.saved = std::move(list);
      }
      lesson.saved_count = lesson.read.size();
      lesson.next_save = time + (time - (lesson.ends - kLessonLength)) / 2;
    }
    entry = over ? lessons_.erase(entry) : std::next(entry);
  }
  lock.unlock();
  const auto store = origin_.store();
  const auto saved = in_parallel(objects.size(), image::kParallelRequests, [&](size_t index) {
    return store->put(objects[index].first, objects[index].second);
  });
  if (!saved) {
    log_warning("a prefetch list was not saved: ", saved.error().message);
  }
}

}  // namespace dsec::cache
