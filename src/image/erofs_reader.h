// Reads a layer that ErofsWriter made, piece by piece as asked. It trusts none of the bytes.
#pragma once

#include "image/entry.h"
#include "image/layer_pages.h"

namespace dsec::image {

struct StoredInode {
  Inode inode;  // Without the chunks of its placement, which can be many.
  bool opaque = false;
  // A folder's entries, a link's target, or the chunk list of a file with holes.
  uint64_t body_offset = 0;
  uint64_t body_size = 0;
};

struct StoredName {
  std::string name;
  uint64_t number = 0;  // Of the inode.
  bool is_folder = false;
};

// In a damaged layer folders may form a loop, so whoever walks them needs a bound.
class ErofsReader {
 public:
  // How much of the metadata the caller will want, which sets the size of reads.
  enum class Need { little, all };

  static Result<std::unique_ptr<ErofsReader>> open(const Layer& layer, const OpenLayer& open_layer,
                                                   Need need);

  Result<StoredInode> root();
  Result<StoredInode> inode(uint64_t number);

  // In name order, without "." and "..".
  Result<std::vector<StoredName>> list(const StoredInode& folder);
  Result<std::optional<StoredInode>> find(const StoredInode& folder, std::string_view name);

  // Empty unless the file has holes.
  Result<std::vector<uint32_t>> chunks_of(const StoredInode& file);

  // Reads ahead by megabytes, so ask for files in the order in which they lie.
  Result<std::string> read_data(uint64_t offset, uint64_t size) { return data_.read(offset, size); }

  // Reads little more than is asked for.
  Result<std::string> read_piece(uint64_t offset, uint64_t size);

  void drop_cache();

 private:
  ErofsReader(std::unique_ptr<LayerBytes> bytes, uint64_t metadata_offset, uint64_t size,
              uint64_t root_number, Need need);

  Result<std::vector<StoredName>> names_in_block(const StoredInode& folder, uint64_t block);

  std::unique_ptr<LayerBytes> bytes_;
  uint64_t metadata_offset_;
  uint64_t root_number_;
  LayerPages metadata_;
  LayerPages data_;
};

}  // namespace dsec::image
