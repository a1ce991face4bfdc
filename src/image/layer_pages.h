// Reads a range of a layer in whole pages, and keeps the last few, to save round trips.
#pragma once

#include <list>

#include "image/layer_bytes.h"

namespace dsec::image {

// store_unavailable: the bytes are not ones that dsec wrote.
Failure damaged_layer(std::string_view what);

class LayerPages {
 public:
  struct Shape {
    uint64_t page_bytes;
    size_t page_count;
  };

  LayerPages(LayerBytes& bytes, uint64_t begin, uint64_t end, Shape shape);

  // Offsets count from the layer's start. Whatever lies outside the range is damage.
  Result<std::string> read(uint64_t offset, uint64_t size);

  void clear() { pages_.clear(); }

 private:
  struct Page {
    uint64_t offset;
    std::string bytes;
  };

  Result<const Page*> page_with(uint64_t offset);

  LayerBytes& bytes_;
  uint64_t begin_;
  uint64_t end_;
  Shape shape_;
  std::list<Page> pages_;  // The latest used is first.
};

}  // namespace dsec::image
