#include "cache/cached_layer.h"

#include <sys/stat.h>

#include <ctime>

#include "base/scope_exit.h"
#include "image/byte_stream.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::cache {
namespace {

// The index file ends with what names the layer: two digests, and its size in 20 digits.
constexpr size_t kDigestSize = 71;
constexpr size_t kTrailerSize = 2 * kDigestSize + 20;

std::string index_file(LayerId id) { return file_name_of(id) + ".index"; }
std::string chunks_file(LayerId id) { return file_name_of(id) + ".chunks"; }

uint64_t bit_of(uint64_t chunk) { return uint64_t{1} << chunk % kSegmentChunks; }

}  // namespace

std::vector<Run> runs_of(std::span<const uint64_t> chunks, uint64_t longest) {
  std::vector<Run> runs;
  for (const uint64_t chunk : chunks) {
    if (runs.empty() || runs.back().end != chunk || runs.back().size() == longest) {
      runs.push_back({chunk, chunk});
    }
    ++runs.back().end;
  }
  return runs;
}

Result<> CachedLayer::create(int folder, const Layer& layer, std::string_view index) {
  const LayerId id = id_of(layer.digest);
  remove_files(folder, id);
  ScopeExit undo([&] { remove_files(folder, id); });
  const std::string size = cat(layer.size_bytes);
  DSEC_CHECK(open_at(folder, chunks_file(id), O_WRONLY | O_CREAT, 0600));
  DSEC_TRY(file, open_at(folder, index_file(id), O_WRONLY | O_CREAT, 0600));
  DSEC_CHECK(write_all(file.get(), index));
  DSEC_CHECK(write_all(
      file.get(), cat(layer.digest, layer.index_digest, std::string(20 - size.size(), '0'), size)));
  undo.cancel();
  return {};
}

void CachedLayer::remove_files(int folder, LayerId id) {
  unlinkat(folder, index_file(id).c_str(), 0);
  unlinkat(folder, chunks_file(id).c_str(), 0);
}

Result<LayerPtr> CachedLayer::load(int folder, LayerId id) {
  DSEC_TRY(file, image::open_slice(folder, index_file(id)));
  if (file.size <= kTrailerSize) {
    return fail(Code::internal, "its index on the node is truncated");
  }
  DSEC_TRY(mapping, Mapping::of(file.file.get(), file.size, PROT_READ));
  const std::string_view trailer = mapping.bytes().substr(file.size - kTrailerSize);
  Layer layer{std::string(trailer.substr(0, kDigestSize)),
              parse_number<uint64_t>(trailer.substr(2 * kDigestSize)).value_or(0),
              std::string(trailer.substr(kDigestSize, kDigestSize))};
  if (!image::is_digest(layer.digest) || id_of(layer.digest) != id) {
    return fail(Code::internal, "its index on the node is damaged");
  }
  DSEC_TRY(index,
           image::LayerIndex::check(mapping.bytes().substr(0, file.size - kTrailerSize), layer));
  auto loaded =
      std::make_shared<CachedLayer>(folder, std::move(layer), std::move(mapping), std::move(index));
  DSEC_CHECK(loaded->find_written());
  futimens(file.file.get(), nullptr);  // For the eviction of layers that are not loaded.
  return loaded;
}

CachedLayer::CachedLayer(int folder, Layer layer, Mapping mapping, image::LayerIndex index)
    : layer(std::move(layer)),
      id(id_of(this->layer.digest)),
      index(std::move(index)),
      folder_(folder),
      mapping_(std::move(mapping)),
      segments_((chunk_count() + kSegmentChunks - 1) / kSegmentChunks) {}

// For each use, so that the number of layers is not bound by that of descriptors.
Result<Fd> CachedLayer::open_chunks() const {
  return open_at(folder_, chunks_file(id), O_RDWR | O_CREAT | O_NOATIME, 0600);
}

Result<> CachedLayer::find_written() {
  DSEC_TRY(file, open_chunks());
  off_t start = 0;
  while ((start = lseek(file.get(), start, SEEK_DATA)) >= 0) {
    const off_t end = lseek(file.get(), start, SEEK_HOLE);
    DSEC_SYS(end, "find the cached chunks");
    const uint64_t last = std::min(image::chunks_in(static_cast<uint64_t>(end)), chunk_count());
    for (uint64_t chunk = static_cast<uint64_t>(start) / kChunkBytes; chunk < last; ++chunk) {
      mark(chunk, true);
    }
    start = end;
  }
  return {};
}

uint64_t CachedLayer::bytes_in(Run run) const {
  return std::min(run.end * kChunkBytes, layer.size_bytes) - run.first * kChunkBytes;
}

bool CachedLayer::is_written(uint64_t chunk) const {
  return (segments_[chunk / kSegmentChunks].written & bit_of(chunk)) != 0;
}

void CachedLayer::mark(uint64_t chunk, bool written) {
  Segment& segment = segments_[chunk / kSegmentChunks];
  const uint64_t bit = bit_of(chunk);
  if (written) {
    segment.used_at = time(nullptr);
    written_ += (segment.written.fetch_or(bit) & bit) == 0 ? 1 : 0;
  } else {
    written_ -= (segment.written.fetch_and(~bit) & bit) == 0 ? 0 : 1;
  }
}

void CachedLayer::read(std::vector<uint64_t>& chunks, uint64_t first, std::span<char> buffer) {
  Fd file;
  std::erase_if(chunks, [&](uint64_t chunk) {
    const auto place = buffer.subspan((chunk - first) * kChunkBytes, index.size_of(chunk));
    const auto is_right = [&] { return index.matches(chunk, {place.data(), place.size()}); };
    if (index.carried(chunk).copy(place.data(), place.size()) > 0 && is_right()) {
      return true;
    }
    if (!is_written(chunk)) {
      return false;
    }
    if (!file) {
      file = open_chunks().value_or(Fd());
    }
    if (image::read_exactly(file.get(), chunk * kChunkBytes, place) && is_right()) {
      segments_[chunk / kSegmentChunks].used_at = time(nullptr);
      return true;
    }
    mark(chunk, false);
    return false;
  });
}

Result<> CachedLayer::write(uint64_t first, std::string_view bytes) {
  DSEC_TRY(file, open_chunks());
  DSEC_SYS(lseek(file.get(), static_cast<off_t>(first * kChunkBytes), SEEK_SET), "seek");
  const std::lock_guard lock(changing_);
  DSEC_CHECK(write_all(file.get(), bytes));
  for (uint64_t chunk = first; chunk < first + image::chunks_in(bytes.size()); ++chunk) {
    mark(chunk, true);
  }
  return {};
}

std::optional<int64_t> CachedLayer::last_use(size_t segment) const {
  const Segment& found = segments_[segment];
  return found.written != 0 ? std::optional(found.used_at.load()) : std::nullopt;
}

void CachedLayer::evict(size_t segment) {
  constexpr auto kBytes = static_cast<off_t>(kSegmentChunks * kChunkBytes);
  const auto file = open_chunks();
  const std::lock_guard lock(changing_);
  if (file && fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        static_cast<off_t>(segment) * kBytes, kBytes) == 0) {
    written_ -= static_cast<uint64_t>(std::popcount(segments_[segment].written.exchange(0)));
  }
}

}  // namespace dsec::cache
