// A layer's index: all that a node needs to mount the layer at once, and to check what it reads.
//
// It is a header, a checksum for each chunk of the layer, the numbers of the chunks that it
// carries whole, and those chunks: the superblock, all metadata, and the user and group lists.
#pragma once

#include <set>
#include <span>

#include "base/units.h"
#include "image/image.h"

namespace dsec::image {

// Most files that a program reads as it starts are about this small.
constexpr uint64_t kChunkBytes = 16 * kKiB;

constexpr uint64_t chunks_in(uint64_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

class IndexBuilder {
 public:
  IndexBuilder(uint64_t layer_bytes, std::set<uint32_t> carried);

  // The layer's bytes in order, in whole chunks but for the last.
  void add(std::string_view bytes);
  std::string finish() const;

 private:
  uint64_t layer_bytes_;
  std::set<uint32_t> carried_;
  uint32_t next_chunk_ = 0;
  std::string checksums_;
  std::string chunks_;
};

// A view of bytes that must outlive it.
class LayerIndex {
 public:
  // Fails unless they are the index that `layer` names.
  static Result<LayerIndex> check(std::string_view bytes, const Layer& layer);

  uint64_t size_of(uint64_t chunk) const;
  bool matches(uint64_t chunk, std::string_view bytes) const;

  // Empty if the index does not carry that chunk.
  std::string_view carried(uint64_t chunk) const;

 private:
  uint64_t layer_bytes_ = 0;
  std::string_view checksums_;
  std::vector<uint32_t> carried_;
  std::string_view chunks_;
};

// An index is stored compressed.
Result<std::string> compress_index(std::string_view index);
Result<std::string> decompress_index(std::string_view stored, const Layer& layer);
uint64_t largest_index(const Layer& layer);

}  // namespace dsec::image
