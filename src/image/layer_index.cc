#include "image/layer_index.h"

#include <zstd.h>

#include <algorithm>

#include "base/crypto.h"

namespace dsec::image {
namespace {

// The first half of a SHA-256. The index's own digest vouches for them all.
constexpr size_t kChecksumBytes = 16;

struct Header {
  std::array<char, 8> format{'d', 's', 'e', 'c', '-', 'i', 'x', '1'};
  uint64_t layer_bytes = 0;
  uint64_t carried_count = 0;
};

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string checksum_of(std::string_view chunk) {
  Sha256 hash;
  hash.update(chunk);
  return hash.finish_raw().substr(0, kChecksumBytes);
}

Failure damaged(const Layer& layer) {
  return fail(Code::store_unavailable, "the index of layer ", layer.digest, " is corrupt");
}

}  // namespace

IndexBuilder::IndexBuilder(uint64_t layer_bytes, std::set<uint32_t> carried)
    : layer_bytes_(layer_bytes), carried_(std::move(carried)) {}

void IndexBuilder::add(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    const std::string_view chunk = bytes.substr(offset, kChunkBytes);
    checksums_ += checksum_of(chunk);
    if (carried_.contains(next_chunk_++)) {
      chunks_ += chunk;
    }
  }
}

std::string IndexBuilder::finish() const {
  std::string index(
      bytes_of(Header{.layer_bytes = layer_bytes_, .carried_count = carried_.size()}));
  index += checksums_;
  for (const uint32_t chunk : carried_) {
    index += bytes_of(chunk);
  }
  return index += chunks_;
}

Result<LayerIndex> LayerIndex::check(std::string_view bytes, const Layer& layer) {
  Header header;
  if (bytes.size() < sizeof header || "sha256:" + sha256_hex(bytes) != layer.index_digest) {
    return damaged(layer);
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.remove_prefix(sizeof header);
  if (header.format != Header().format) {
    return fail(Code::unsupported, "layer ", layer.digest, " is from a newer dsec; upgrade dsec");
  }
  const uint64_t count = chunks_in(layer.size_bytes);
  if (header.layer_bytes != layer.size_bytes || header.carried_count > count ||
      bytes.size() < count * kChecksumBytes + header.carried_count * sizeof(uint32_t)) {
    return damaged(layer);
  }
  LayerIndex index;
  index.layer_bytes_ = layer.size_bytes;
  index.checksums_ = bytes.substr(0, count * kChecksumBytes);
  bytes.remove_prefix(index.checksums_.size());
  index.carried_.resize(header.carried_count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(index.carried_.data()),
                                 header.carried_count * sizeof(uint32_t)));
  index.chunks_ = bytes;
  if (chunks_in(bytes.size()) != header.carried_count || !std::ranges::is_sorted(index.carried_)) {
    return damaged(layer);
  }
  return index;
}

uint64_t LayerIndex::size_of(uint64_t chunk) const {
  return std::min(kChunkBytes, layer_bytes_ - chunk * kChunkBytes);
}

bool LayerIndex::matches(uint64_t chunk, std::string_view bytes) const {
  return checksums_.substr(chunk * kChecksumBytes, kChecksumBytes) == checksum_of(bytes);
}

std::string_view LayerIndex::carried(uint64_t chunk) const {
  const auto found = std::ranges::lower_bound(carried_, chunk);
  if (found == carried_.end() || *found != chunk) {
    return {};
  }
  return chunks_.substr(static_cast<size_t>(found - carried_.begin()) * kChunkBytes, kChunkBytes);
}

Result<std::string> compress_index(std::string_view index) {
  constexpr int kLevel = 9;
  std::string stored(ZSTD_compressBound(index.size()), '\0');
  const size_t size =
      ZSTD_compress(stored.data(), stored.size(), index.data(), index.size(), kLevel);
  if (ZSTD_isError(size) != 0) {
    return fail(Code::internal, "compress an index: ", ZSTD_getErrorName(size));
  }
  stored.resize(size);
  return stored;
}

uint64_t largest_index(const Layer& layer) {
  // The bounds on an import keep metadata well under this.
  constexpr uint64_t kMostCarried = 2 * kGiB;
  return std::min(layer.size_bytes, kMostCarried) + layer.size_bytes / 128 + 64 * kKiB;
}

Result<std::string> decompress_index(std::string_view stored, const Layer& layer) {
  const uint64_t size = ZSTD_getFrameContentSize(stored.data(), stored.size());
  if (size > largest_index(layer)) {
    return damaged(layer);
  }
  std::string index(size, '\0');
  if (ZSTD_decompress(index.data(), index.size(), stored.data(), stored.size()) != size) {
    return damaged(layer);
  }
  return index;
}

}  // namespace dsec::image
