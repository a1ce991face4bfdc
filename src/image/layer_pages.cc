#include "image/layer_pages.h"

#include <algorithm>

namespace dsec::image {

Failure damaged_layer(std::string_view what) {
  return fail(Code::store_unavailable, "a layer is damaged: ", what, "; see \"dsec image verify\"");
}

LayerPages::LayerPages(LayerBytes& bytes, uint64_t begin, uint64_t end, Shape shape)
    : bytes_(bytes), begin_(begin), end_(end), shape_(shape) {}

Result<const LayerPages::Page*> LayerPages::page_with(uint64_t offset) {
  const uint64_t start = offset - (offset - begin_) % shape_.page_bytes;
  if (const auto held = std::ranges::find(pages_, start, &Page::offset); held != pages_.end()) {
    pages_.splice(pages_.begin(), pages_, held);
    return &pages_.front();
  }
  Page page;
  if (pages_.size() == shape_.page_count) {
    page = std::move(pages_.back());
    pages_.pop_back();
  }
  page.offset = start;
  page.bytes.resize(std::min(shape_.page_bytes, end_ - start));
  DSEC_CHECK(bytes_.read(start, page.bytes));
  return &pages_.emplace_front(std::move(page));
}

Result<std::string> LayerPages::read(uint64_t offset, uint64_t size) {
  if (offset < begin_ || offset > end_ || size > end_ - offset) {
    return damaged_layer("an offset is out of range");
  }
  std::string bytes;
  while (bytes.size() < size) {
    const uint64_t position = offset + bytes.size();
    DSEC_TRY(page, page_with(position));
    bytes.append(page->bytes, position - page->offset, size - bytes.size());
  }
  return bytes;
}

}  // namespace dsec::image
