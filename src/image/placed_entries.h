// Moves the entries of a tar or a folder to where a layer is to have them.
#pragma once

#include "image/entry.h"

namespace dsec::image {

// From an absolute path to one that ends in a slash, or is empty for the root.
Result<std::string> parse_place(std::string_view at);

class PlacedEntries : public EntryReader {
 public:
  PlacedEntries(EntryReader& entries, std::string place)
      : entries_(entries), place_(std::move(place)) {}

  Result<std::optional<Entry>> next() override;
  Result<Piece> read() override { return entries_.read(); }

 private:
  EntryReader& entries_;
  std::string place_;
};

}  // namespace dsec::image
