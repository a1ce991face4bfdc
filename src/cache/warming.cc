#include "cache/warming.h"

#include "base/parallel.h"
#include "image/stored_layers.h"

namespace dsec::cache {
namespace {

constexpr size_t kThreads = 8;

std::vector<Run> all_of(const CachedLayer& layer) {
  constexpr uint64_t kPiece = 4 * kMiB / kChunkBytes;
  std::vector<Run> runs;
  for (uint64_t first = 0; first < layer.chunk_count(); first += kPiece) {
    runs.push_back({first, std::min(first + kPiece, layer.chunk_count())});
  }
  return runs;
}

Result<uint64_t> fetch_patiently(Fetcher& fetcher, const LayerPtr& layer, Run run) {
  auto fetched = fetcher.fetch_now(layer, run);
  for (int attempt = 1; !fetched && attempt < 4; ++attempt) {
    std::this_thread::sleep_for(attempt * 200ms);
    fetched = fetcher.fetch_now(layer, run);
  }
  return fetched;
}

}  // namespace

Result<Warmed> Warming::run(const std::vector<Layer>& layers, bool all,
                            const std::function<Result<>(const Warmed&)>& report) const {
  Warmed warmed;
  std::mutex mutex;
  std::vector<LayerPtr> obtained;
  std::vector<std::pair<LayerPtr, Run>> work;
  uint64_t needed_bytes = 0;
  DSEC_CHECK(in_parallel(layers.size(), kThreads, [&](size_t index) -> Result<> {
    const Layer& name = layers[index];
    DSEC_TRY(layer, shelf.obtain(name, [&] { return origin.read_index(name); }));
    DSEC_TRY(list, read_prefetch_list(*origin.store(), name));
    const std::lock_guard lock(mutex);
    obtained.push_back(layer);
    warmed.learned = warmed.learned || !list.empty();
    for (const Run run : all ? all_of(*layer) : plan_prefetch(list)) {
      work.emplace_back(layer, run);
      needed_bytes += layer->bytes_in(run);
      for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
        warmed.wanted_bytes += layer->has(chunk) ? 0 : layer->index.size_of(chunk);
      }
    }
    return {};
  }));
  if (needed_bytes > shelf.size() - shelf.size() / 10) {
    return fail(Code::too_large, "its ", needed_bytes / kMiB, " MiB would not stay in a cache of ",
                shelf.size() / kMiB, " MiB; raise cache.size_mb");
  }
  DSEC_CHECK(in_parallel(work.size(), kThreads, [&](size_t index) -> Result<> {
    const auto& [layer, run] = work[index];
    const uint64_t refusals = shelf.refusals();
    DSEC_TRY(bytes, fetch_patiently(fetcher, layer, run));
    if (shelf.refusals() != refusals) {
      return fail(Code::node_exhausted, "the cache cannot keep what it fetched; free some of the ",
                  "disk that holds the server's state directory, or raise cache.size_mb");
    }
    const std::lock_guard lock(mutex);
    warmed.fetched_bytes += bytes;
    return bytes > 0 ? report(warmed) : ok();
  }));
  for (const LayerPtr& layer : obtained) {
    warmed.cached_bytes += layer->used_bytes();
  }
  warmed.final = true;
  return warmed;
}

}  // namespace dsec::cache
