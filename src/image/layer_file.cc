#include "image/layer_file.h"

#include <cstdio>

#include "image/byte_stream.h"
#include "image/erofs_format.h"
#include "image/layer_index.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::image {
namespace {

constexpr const char* kDraft = "layer.draft";

// What a create reads, so that it never waits for the store.
Result<std::set<uint32_t>> chunks_to_carry(const Slice& layer, const Node& root) {
  std::set<uint32_t> chunks;
  const auto carry = [&](uint64_t block, uint64_t size) {
    const uint64_t start = block * erofs::kBlockSize;
    for (uint64_t chunk = start / kChunkBytes; chunk < chunks_in(start + size); ++chunk) {
      chunks.insert(static_cast<uint32_t>(chunk));
    }
  };
  erofs::Superblock superblock;
  DSEC_CHECK(read_exactly(layer.file.get(), erofs::kSuperblockOffset,
                          {reinterpret_cast<char*>(&superblock), sizeof superblock}));
  carry(0, erofs::kBlockSize);
  carry(superblock.metadata_block, layer.size - superblock.metadata_block * erofs::kBlockSize);
  for (const char* name : {"passwd", "group"}) {
    const Node* file = find_child(find_child(&root, "etc"), name);
    if (file != nullptr && S_ISREG(file->inode->mode) && file->inode->size <= kMiB &&
        file->inode->placement.chunks.empty()) {
      carry(file->inode->placement.first_block, file->inode->size);
    }
  }
  return chunks;
}

// A second pass, because the superblock comes first in the file and is known last.
Result<std::string> hash_and_index(const Slice& layer, IndexBuilder& index, Meter& meter) {
  Meter unseen({}, {});
  const bool takes_a_while = layer.size > 32 * kMiB;
  if (takes_a_while) {
    meter.begin("computing the layer's digest", layer.size);
  }
  Meter& shown = takes_a_while ? meter : unseen;
  Sha256 hash;
  std::string piece;
  for (uint64_t offset = 0; offset < layer.size; offset += piece.size()) {
    piece.resize(std::min(layer.size - offset, 16 * kChunkBytes));
    DSEC_CHECK(read_exactly(layer.file.get(), offset, piece));
    hash.update(piece);
    index.add(piece);
    DSEC_CHECK(shown.advance(piece.size()));
  }
  return "sha256:" + hash.finish();
}

}  // namespace

std::string layer_file_name(const Layer& layer) { return cat(hex_of(layer.digest), ".erofs"); }
std::string index_file_name(const Layer& layer) { return cat(hex_of(layer.digest), ".index"); }

OpenLayer or_in_scratch(OpenLayer open, const Layer& made, int scratch) {
  return [open = std::move(open), made, scratch](const Layer& layer) {
    return layer == made ? open_at(scratch, layer_file_name(layer), O_RDONLY).map(bytes_of_file)
                         : open(layer);
  };
}

Result<ErofsWriter> begin_layer(int scratch) {
  DSEC_TRY(file, open_at(scratch, kDraft, O_RDWR | O_CREAT | O_EXCL, 0400));
  return ErofsWriter(std::move(file));
}

Result<Layer> finish_layer(int scratch, ErofsWriter& writer, const Node& root, Meter& meter) {
  DSEC_TRY(file, writer.finish(root));
  const off_t size = lseek(file.get(), 0, SEEK_END);
  DSEC_SYS(size, "measure a layer");
  const Slice whole{std::move(file), 0, static_cast<uint64_t>(size)};
  DSEC_TRY(carried, chunks_to_carry(whole, root));
  IndexBuilder builder(whole.size, std::move(carried));
  DSEC_TRY(digest, hash_and_index(whole, builder, meter));
  const std::string index = builder.finish();
  Layer layer{digest, whole.size, "sha256:" + sha256_hex(index)};

  DSEC_TRY(compressed, compress_index(index));
  DSEC_TRY(index_file,
           open_at(scratch, index_file_name(layer), O_WRONLY | O_CREAT | O_TRUNC, 0600));
  DSEC_CHECK(write_all(index_file.get(), compressed));
  DSEC_SYS(renameat(scratch, kDraft, scratch, layer_file_name(layer).c_str()), "name a layer");
  return layer;
}

}  // namespace dsec::image
