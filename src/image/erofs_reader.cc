#include "image/erofs_reader.h"

#include <algorithm>

#include "image/attributes.h"
#include "image/bounds.h"
#include "image/erofs_format.h"

namespace dsec::image {
namespace {

using namespace erofs;

constexpr LayerPages::Shape kLookUpPages{16 * kKiB, 64};
// Inodes lie breadth first, so a walk reads on at one place for each level of folders.
constexpr LayerPages::Shape kWalkPages{512 * kKiB, 64};
constexpr LayerPages::Shape kDataPages{8 * kMiB, 1};

// The caller has checked the size.
template <class Struct>
Struct struct_at(std::string_view bytes, size_t offset = 0) {
  Struct value{};
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

Result<> decode_xattrs(std::string_view bytes, StoredInode& stored) {
  Xattrs xattrs;
  for (size_t offset = kXattrHeaderSize; offset + sizeof(XattrEntry) <= bytes.size();) {
    const auto entry = struct_at<XattrEntry>(bytes, offset);
    const std::string_view rest = bytes.substr(offset + sizeof entry);
    const size_t size = size_t{entry.name_size} + entry.value_size;
    const std::string_view name = rest.substr(0, entry.name_size);
    const auto* prefix = std::ranges::find(kXattrPrefixes, entry.prefix, &NamedPrefix::prefix);
    if (size > rest.size() || prefix == std::end(kXattrPrefixes) ||
        name.find('\0') != std::string_view::npos) {
      return damaged_layer("an xattr is malformed");
    }
    xattrs[cat(prefix->text, name)] = rest.substr(entry.name_size, entry.value_size);
    offset += round_up(sizeof entry + size, sizeof entry);
  }
  auto kept = filter_xattrs(xattrs);
  if (!kept) {
    return damaged_layer("an xattr is malformed");
  }
  stored.opaque = S_ISDIR(stored.inode.mode) && is_opaque(xattrs);
  stored.inode.xattrs = std::move(*kept);
  return {};
}

// `tail` is where the inode's xattrs end.
Result<> locate_body(const DiskInode& disk, uint64_t tail, StoredInode& stored) {
  const auto layout = static_cast<Layout>(disk.format >> 1);
  if (S_ISREG(disk.mode) && layout == Layout::blocks) {
    stored.inode.size = disk.size;
    stored.inode.placement.first_block = disk.data;
  } else if (S_ISREG(disk.mode) && layout == Layout::chunks && disk.data == kBlocksPerChunkBits) {
    stored.inode.size = disk.size;
    stored.body_offset = tail;
    stored.body_size = round_up(disk.size, kChunkSize) / kChunkSize * sizeof(uint32_t);
  } else if ((S_ISDIR(disk.mode) || S_ISLNK(disk.mode)) &&
             (layout == Layout::blocks || layout == Layout::after_inode)) {
    stored.body_offset = layout == Layout::blocks ? disk.data * kBlockSize : tail;
    stored.body_size = disk.size;
  } else if (!(S_ISFIFO(disk.mode) || S_ISCHR(disk.mode)) || disk.data != 0) {
    return damaged_layer("an inode is of an unknown kind");
  }
  return {};
}

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

Result<std::vector<StoredName>> decode_names(std::string_view block) {
  const size_t first_name =
      block.size() < sizeof(FolderEntry) ? 0 : struct_at<FolderEntry>(block).name_offset;
  const size_t count = first_name / sizeof(FolderEntry);
  if (count == 0 || first_name >= block.size()) {
    return damaged_layer("a folder is malformed");
  }
  // Each name ends where the next starts, and the last at the block's padding.
  size_t end = block.find_last_not_of('\0') + 1;
  std::vector<StoredName> names(count);
  for (size_t index = count; index-- > 0;) {
    const auto entry = struct_at<FolderEntry>(block, index * sizeof(FolderEntry));
    const size_t start = entry.name_offset;
    if (start >= end || !is_name(block.substr(start, end - start))) {
      return damaged_layer("a name is malformed");
    }
    names[index] = {std::string(block.substr(start, end - start)), entry.number,
                    entry.type == FileType::folder};
    end = start;
  }
  return names;
}

}  // namespace

ErofsReader::ErofsReader(std::unique_ptr<LayerBytes> bytes, uint64_t metadata_offset, uint64_t size,
                         uint64_t root_number, Need need)
    : bytes_(std::move(bytes)),
      metadata_offset_(metadata_offset),
      root_number_(root_number),
      metadata_(*bytes_, metadata_offset, size, need == Need::all ? kWalkPages : kLookUpPages),
      data_(*bytes_, kBlockSize, metadata_offset, kDataPages) {}

Result<std::string> ErofsReader::read_piece(uint64_t offset, uint64_t size) {
  return LayerPages(*bytes_, kBlockSize, metadata_offset_, kLookUpPages).read(offset, size);
}

Result<std::unique_ptr<ErofsReader>> ErofsReader::open(const Layer& layer,
                                                       const OpenLayer& open_layer, Need need) {
  DSEC_TRY(bytes, open_layer(layer));
  std::string head(sizeof(Superblock), '\0');
  DSEC_CHECK(bytes->read(kSuperblockOffset, head));
  const auto superblock = struct_at<Superblock>(head);
  if (superblock.magic != Superblock{}.magic || superblock.block_bits != kBlockBits ||
      superblock.block_count * kBlockSize != layer.size_bytes || superblock.metadata_block == 0 ||
      superblock.metadata_block >= superblock.block_count) {
    return damaged_layer(cat("the superblock of ", layer.digest, " is malformed"));
  }
  return std::unique_ptr<ErofsReader>(
      new ErofsReader(std::move(bytes), superblock.metadata_block * kBlockSize, layer.size_bytes,
                      superblock.root_number, need));
}

Result<StoredInode> ErofsReader::root() {
  DSEC_TRY(stored, inode(root_number_));
  if (!S_ISDIR(stored.inode.mode)) {
    return damaged_layer("its root is not a folder");
  }
  stored.opaque = false;  // overlayfs ignores the mark there.
  return std::move(stored);
}

Result<StoredInode> ErofsReader::inode(uint64_t number) {
  const uint64_t offset = metadata_offset_ + number * kSlotSize;
  DSEC_TRY(head, metadata_.read(offset, sizeof(DiskInode)));
  const auto disk = struct_at<DiskInode>(head);
  if (number > UINT32_MAX || (disk.format & 1) == 0 || disk.size > kMaxFileBytes ||
      disk.mtime_nanoseconds >= 1'000'000'000 ||
      (S_ISLNK(disk.mode) && disk.size > kMaxPathBytes)) {
    return damaged_layer("an inode is malformed");
  }
  StoredInode stored;
  stored.inode = {disk.mode, sandbox_id(disk.uid), sandbox_id(disk.gid),
                  timespec{disk.mtime_seconds, disk.mtime_nanoseconds}};
  uint64_t tail = offset + sizeof disk;
  if (disk.xattr_units > 0) {
    const uint64_t size = kXattrHeaderSize + (disk.xattr_units - 1U) * sizeof(XattrEntry);
    DSEC_TRY(xattrs, metadata_.read(tail, size));
    DSEC_CHECK(decode_xattrs(xattrs, stored));
    tail += size;
  }
  DSEC_CHECK(locate_body(disk, tail, stored));
  if (S_ISLNK(disk.mode)) {
    DSEC_TRY(target, metadata_.read(stored.body_offset, stored.body_size));
    if (target.empty() || target.find('\0') != std::string::npos) {
      return damaged_layer("a link's target is malformed");
    }
    stored.inode.target = std::move(target);
  }
  return stored;
}

Result<std::vector<StoredName>> ErofsReader::names_in_block(const StoredInode& folder,
                                                            uint64_t block) {
  const uint64_t start = block * kBlockSize;
  const uint64_t size = std::min(kBlockSize, folder.body_size - start);
  DSEC_TRY(bytes, metadata_.read(folder.body_offset + start, size));
  return decode_names(bytes);
}

Result<std::vector<StoredName>> ErofsReader::list(const StoredInode& folder) {
  std::vector<StoredName> all;
  for (uint64_t block = 0; block * kBlockSize < folder.body_size; ++block) {
    DSEC_TRY(names, names_in_block(folder, block));
    for (StoredName& entry : names) {
      if (!all.empty() && entry.name <= all.back().name) {
        return damaged_layer("a folder's names are out of order");
      }
      if (entry.name != "." && entry.name != "..") {
        all.push_back(std::move(entry));
      }
    }
  }
  return all;
}

Result<std::optional<StoredInode>> ErofsReader::find(const StoredInode& folder,
                                                     std::string_view name) {
  uint64_t low = 0;
  uint64_t high = round_up(folder.body_size, kBlockSize) / kBlockSize;
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    DSEC_TRY(names, names_in_block(folder, middle));
    if (const auto found = std::ranges::find(names, name, &StoredName::name);
        found != names.end()) {
      DSEC_TRY(stored, inode(found->number));
      return std::move(stored);
    }
    if (name < names.front().name) {
      high = middle;
    } else if (name > names.back().name) {
      low = middle + 1;
    } else {
      break;
    }
  }
  return std::nullopt;
}

Result<std::vector<uint32_t>> ErofsReader::chunks_of(const StoredInode& file) {
  if (file.body_size == 0) {
    return {};
  }
  DSEC_TRY(bytes, metadata_.read(file.body_offset, file.body_size));
  std::vector<uint32_t> chunks(bytes.size() / sizeof(uint32_t));
  std::memcpy(chunks.data(), bytes.data(), chunks.size() * sizeof(uint32_t));
  return chunks;
}

void ErofsReader::drop_cache() {
  metadata_.clear();
  data_.clear();
}

}  // namespace dsec::image
