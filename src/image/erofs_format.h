// The parts of the EROFS on-disk format that layers use. Linux reads all of them since 5.15.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace dsec::image::erofs {

static_assert(std::endian::native == std::endian::little, "these structs are written as they are");

constexpr uint8_t kBlockBits = 12;
constexpr uint64_t kBlockSize = uint64_t{1} << kBlockBits;
constexpr uint64_t kSuperblockOffset = 1024;

// An inode's number is its offset from the start of the metadata, in these units.
constexpr uint64_t kSlotSize = 32;

// A file with holes is a list of chunks. The size is our choice.
constexpr uint32_t kBlocksPerChunkBits = 4;
constexpr uint64_t kChunkSize = kBlockSize << kBlocksPerChunkBits;
constexpr uint32_t kHole = UINT32_MAX;
constexpr uint32_t kNeedsChunks = 0x4;

enum class Layout : uint16_t { blocks = 0, after_inode = 2, chunks = 4 };

enum class XattrPrefix : uint8_t {
  user = 1,
  access_acl = 2,
  default_acl = 3,
  trusted = 4,
  security = 6,
};

struct NamedPrefix {
  std::string_view text;
  XattrPrefix prefix;
};

constexpr NamedPrefix kXattrPrefixes[] = {
    {"user.", XattrPrefix::user},
    {"system.posix_acl_access", XattrPrefix::access_acl},
    {"system.posix_acl_default", XattrPrefix::default_acl},
    {"trusted.", XattrPrefix::trusted},
    {"security.", XattrPrefix::security},
};

enum class FileType : uint8_t { regular = 1, folder = 2, character = 3, fifo = 5, link = 7 };

struct Superblock {
  uint32_t magic = 0xe0f5e1e2;
  uint32_t checksum = 0;
  uint32_t optional_features = 0;
  uint8_t block_bits = kBlockBits;
  uint8_t extra_slots = 0;
  uint16_t root_number = 0;
  uint64_t inode_count = 0;
  uint64_t build_seconds = 0;
  uint32_t build_nanoseconds = 0;
  uint32_t block_count = 0;
  uint32_t metadata_block = 0;
  uint32_t shared_xattr_block = 0;
  std::array<char, 16> uuid{};
  std::array<char, 16> label{};
  uint32_t required_features = 0;
  std::array<char, 44> unused{};
};
static_assert(sizeof(Superblock) == 128);

// The extended form; the compact one has no time of its own.
struct DiskInode {
  uint16_t format = 0;  // Bit 0 says "extended", and the Layout follows.
  uint16_t xattr_units = 0;
  uint16_t mode = 0;
  uint16_t unused = 0;
  uint64_t size = 0;
  uint32_t data = 0;  // The first block, the chunk size, or a device number.
  uint32_t serial = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t mtime_seconds = 0;
  uint32_t mtime_nanoseconds = 0;
  uint32_t link_count = 0;
  std::array<char, 16> unused_tail{};
};
static_assert(sizeof(DiskInode) == 64);

// An inode's xattrs follow it: a header of zeros, then each entry with its name and value.
constexpr uint64_t kXattrHeaderSize = 12;

struct XattrEntry {
  uint8_t name_size;
  XattrPrefix prefix;
  uint16_t value_size;
};
static_assert(sizeof(XattrEntry) == 4);

// Each block of a folder holds these, then their names. Names are sorted across all blocks.
struct [[gnu::packed]] FolderEntry {
  uint64_t number;
  uint16_t name_offset;
  FileType type;
  uint8_t unused = 0;
};
static_assert(sizeof(FolderEntry) == 12);

constexpr uint64_t round_up(uint64_t size, uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

}  // namespace dsec::image::erofs
