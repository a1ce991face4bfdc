#include "image/erofs_writer.h"

#include <zlib.h>

#include <algorithm>

#include "image/byte_stream.h"
#include "image/erofs_metadata.h"
#include "os/file.h"

namespace dsec::image {
namespace {

using namespace erofs;

// Block numbers have 32 bits, which reach 16 TiB.
constexpr uint64_t kMaxDataBytes = 8192 * kGiB;

bool all_zeros(std::string_view bytes) {
  return bytes[0] == '\0' && bytes.substr(1) == bytes.substr(0, bytes.size() - 1);
}

Result<std::string> read_part(int file, uint64_t offset, uint64_t size) {
  std::string bytes(size, '\0');
  DSEC_CHECK(read_exactly(file, offset, bytes));
  return bytes;
}

}  // namespace

ErofsWriter::ErofsWriter(Fd file) : file_(std::move(file)), buffer_(kBlockSize, '\0') {}

uint32_t ErofsWriter::next_block() const {
  return static_cast<uint32_t>((flushed_ + buffer_.size()) / kBlockSize);
}

Result<> ErofsWriter::flush() {
  if (flushed_ > kMaxDataBytes) {
    return fail(Code::too_large, "the layer is larger than ", kMaxDataBytes / kGiB, " GiB");
  }
  DSEC_CHECK(write_all(file_.get(), buffer_));
  data_checksum_ =
      crc32_z(data_checksum_, reinterpret_cast<const Bytef*>(buffer_.data()), buffer_.size());
  flushed_ += buffer_.size();
  buffer_.clear();
  return {};
}

Result<uint32_t> ErofsWriter::add_chunk(std::string_view bytes) {
  if (all_zeros(bytes)) {
    return kHole;
  }
  if (buffer_.size() >= kMiB) {
    DSEC_CHECK(flush());
  }
  const uint32_t block = next_block();
  buffer_ += bytes;
  buffer_.resize(round_up(buffer_.size(), kBlockSize));
  return block;
}

Result<Placement> ErofsWriter::add_file(uint64_t size, FileContent& content) {
  if (size > kMaxFileBytes) {
    return fail(Code::too_large, "the file is larger than ", kMaxFileBytes / kGiB, " GiB");
  }
  std::vector<uint32_t> chunks(round_up(size, kChunkSize) / kChunkSize, kHole);
  uint64_t position = 0;
  DSEC_TRY(piece, content.read());
  while (!piece.bytes.empty()) {
    const uint64_t start = piece.offset / kChunkSize * kChunkSize;
    chunk_.assign(std::min(kChunkSize, size - std::min(start, size)), '\0');
    while (!piece.bytes.empty() && piece.offset - start < kChunkSize) {
      if (piece.offset < position || piece.offset > size ||
          piece.bytes.size() > size - piece.offset) {
        return fail(Code::invalid_request, "its map of holes is corrupt");
      }
      const size_t within = piece.offset - start;
      const size_t count = piece.bytes.copy(&chunk_[within], chunk_.size() - within);
      position = piece.offset + count;
      piece = {position, piece.bytes.substr(count)};
      if (piece.bytes.empty()) {
        DSEC_TRY(following, content.read());
        piece = following;
      }
    }
    DSEC_TRY(block, add_chunk(chunk_));
    chunks[start / kChunkSize] = block;
  }
  if (std::ranges::find(chunks, kHole) != chunks.end()) {
    return Placement{.chunks = std::move(chunks)};
  }
  return Placement{.first_block = chunks.empty() ? 0 : chunks[0]};
}

Result<Fd> ErofsWriter::finish(const Node& root) {
  DSEC_CHECK(flush());
  Metadata metadata = encode_metadata(root, next_block());
  DSEC_CHECK(write_all(file_.get(), metadata.blocks));

  // overlayfs keeps a file's inode number across copy-up only if the layers' UUIDs differ.
  auto& uuid = metadata.superblock.uuid;
  sha256_hex(cat(sha256_hex(metadata.blocks), data_checksum_)).copy(uuid.data(), uuid.size());
  DSEC_SYS(lseek(file_.get(), kSuperblockOffset, SEEK_SET), "seek in a layer");
  DSEC_CHECK(write_all(file_.get(),
                       {reinterpret_cast<const char*>(&metadata.superblock), sizeof(Superblock)}));
  return std::move(file_);
}

StoredContent::StoredContent(ReadLayer read_layer, const Inode& inode)
    : read_layer_(std::move(read_layer)), inode_(inode) {}

StoredContent::StoredContent(int layer_file, const Inode& inode)
    : StoredContent(std::bind_front(read_part, layer_file), inode) {}

Result<Piece> StoredContent::read() {
  const Placement& placement = inode_.placement;
  while (next_chunk_ * kChunkSize < inode_.size) {
    const uint64_t index = next_chunk_++;
    const uint64_t block = placement.chunks.empty()
                               ? placement.first_block + (index << kBlocksPerChunkBits)
                               : placement.chunks[index];
    if (block != kHole) {
      const uint64_t size = std::min(kChunkSize, inode_.size - index * kChunkSize);
      DSEC_TRY(bytes, read_layer_(block * kBlockSize, size));
      buffer_ = std::move(bytes);
      return Piece{index * kChunkSize, buffer_};
    }
  }
  return Piece{};
}

}  // namespace dsec::image
