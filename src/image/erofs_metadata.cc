#include "image/erofs_metadata.h"

#include <algorithm>
#include <unordered_map>

#include "image/attributes.h"

namespace dsec::image {
namespace {

using namespace erofs;

// One inode of the file system.
struct Record {
  const Node* node;
  size_t parent;  // Of a folder: its index among the records.
  uint32_t link_count;
  uint64_t offset = 0;       // These two count from the start of the metadata.
  uint64_t body_offset = 0;  // Zero if the body follows the inode.
};

struct Name {
  std::string_view text;
  const Record* record;
};

template <class Struct>
void append_struct(std::string& bytes, const Struct& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

FileType type_of(const Inode& inode) {
  switch (inode.mode & S_IFMT) {
    case S_IFDIR:
      return FileType::folder;
    case S_IFLNK:
      return FileType::link;
    case S_IFCHR:
      return FileType::character;
    case S_IFIFO:
      return FileType::fifo;
    default:
      return FileType::regular;
  }
}

void append_xattr(std::string& bytes, std::string_view name, std::string_view value) {
  for (const auto& [text, prefix] : kXattrPrefixes) {
    if (name.starts_with(text)) {
      const std::string_view rest = name.substr(text.size());
      append_struct(bytes, XattrEntry{static_cast<uint8_t>(rest.size()), prefix,
                                      static_cast<uint16_t>(value.size())});
      bytes += rest;
      bytes += value;
      bytes.resize(round_up(bytes.size(), sizeof(XattrEntry)));
    }
  }
}

std::string encode_xattrs(const Node& node) {
  if (node.inode->xattrs.empty() && !node.opaque) {
    return {};
  }
  std::string bytes(kXattrHeaderSize, '\0');
  if (node.opaque) {
    append_xattr(bytes, kOpaqueXattr, "y");
  }
  for (const auto& [name, value] : node.inode->xattrs) {
    append_xattr(bytes, name, value);
  }
  return bytes;
}

std::string encode_names(std::span<const Name> names) {
  std::string bytes;
  while (!names.empty()) {
    size_t count = 0;
    for (size_t used = 0; count < names.size(); ++count) {
      used += sizeof(FolderEntry) + names[count].text.size();
      if (used > kBlockSize) {
        break;
      }
    }
    bytes.resize(round_up(bytes.size(), kBlockSize));
    std::string texts;
    for (const Name& name : names.first(count)) {
      const auto name_offset = static_cast<uint16_t>(count * sizeof(FolderEntry) + texts.size());
      append_struct(bytes, FolderEntry{name.record->offset / kSlotSize, name_offset,
                                       type_of(*name.record->node->inode)});
      texts += name.text;
    }
    bytes += texts;
    names = names.subspan(count);
  }
  return bytes;
}

class Encoder {
 public:
  Encoder(const Node& root, uint32_t first_block) : first_block_(first_block) {
    collect(root);
    place();
  }

  Metadata encode() const {
    Metadata metadata{std::string(size_, '\0')};
    Superblock& superblock = metadata.superblock;
    for (const Record& record : records_) {
      write(record, metadata.blocks);
      if (!record.node->inode->placement.chunks.empty()) {
        superblock.required_features = kNeedsChunks;
      }
    }
    superblock.root_number = static_cast<uint16_t>(records_[0].offset / kSlotSize);
    superblock.inode_count = records_.size();
    superblock.metadata_block = first_block_;
    superblock.block_count = block_at(size_);
    return metadata;
  }

 private:
  // Folders may share an Inode with one another, yet are never links.
  static const void* identity(const Node& node) {
    return node.is_folder() ? static_cast<const void*>(&node) : node.inode.get();
  }

  uint32_t block_at(uint64_t offset) const {
    return first_block_ + static_cast<uint32_t>(offset / kBlockSize);
  }

  // Breadth first: the root's number must fit 16 bits, and siblings get to share blocks.
  void collect(const Node& root) {
    records_.push_back({&root, 0, 2});
    for (size_t index = 0; index < records_.size(); ++index) {
      for (const auto& [name, child] : records_[index].node->children) {
        const auto [found, is_new] = indexes_.try_emplace(identity(*child), records_.size());
        if (is_new) {
          records_.push_back({child.get(), index, child->is_folder() ? 2U : 1U});
        } else {
          ++records_[found->second].link_count;
        }
        if (child->is_folder()) {
          ++records_[index].link_count;
        }
      }
    }
  }

  // A folder's entries, a link's target, or the chunk list of a file with holes.
  std::string body_of(const Record& record) const {
    const Node& node = *record.node;
    if (const auto& chunks = node.inode->placement.chunks; !chunks.empty()) {
      return {reinterpret_cast<const char*>(chunks.data()), chunks.size() * sizeof(uint32_t)};
    }
    if (!node.is_folder()) {
      return node.inode->target;
    }
    std::vector<Name> names{{".", &record}, {"..", &records_[record.parent]}};
    for (const auto& [name, child] : node.children) {
      names.push_back({name, &records_[indexes_.at(identity(*child))]});
    }
    std::ranges::sort(names, {}, &Name::text);
    return encode_names(names);
  }

  void place() {
    size_ = kSlotSize;  // readdir() skips an entry whose inode number is 0.
    std::vector<std::pair<Record*, uint64_t>> big_bodies;
    for (Record& record : records_) {
      uint64_t length = sizeof(DiskInode) + encode_xattrs(*record.node).size();
      const uint64_t body = body_of(record).size();
      if (S_ISREG(record.node->inode->mode) || body == 0 || length + body <= kBlockSize) {
        length += body;
      } else {
        big_bodies.emplace_back(&record, body);
      }
      // Entries or a target that follow their inode must not cross a block's end.
      if (size_ % kBlockSize + length > kBlockSize) {
        size_ = round_up(size_, kBlockSize);
      }
      record.offset = size_;
      size_ = round_up(size_ + length, kSlotSize);
    }
    size_ = round_up(size_, kBlockSize);
    for (const auto& [record, body] : big_bodies) {
      record->body_offset = size_;
      size_ += round_up(body, kBlockSize);
    }
  }

  void write(const Record& record, std::string& blocks) const {
    const Inode& inode = *record.node->inode;
    const std::string xattrs = encode_xattrs(*record.node);
    const std::string body = body_of(record);
    DiskInode disk{
        .mode = static_cast<uint16_t>(S_ISLNK(inode.mode) ? S_IFLNK | 0777 : inode.mode),
        .size = S_ISREG(inode.mode) ? inode.size : body.size(),
        .data = inode.placement.first_block,
        .serial = static_cast<uint32_t>(&record - records_.data() + 1),
        .uid = inode.uid,
        .gid = inode.gid,
        .mtime_seconds = inode.mtime.tv_sec,
        .mtime_nanoseconds = static_cast<uint32_t>(inode.mtime.tv_nsec),
        .link_count = record.link_count,
    };
    if (!xattrs.empty()) {
      disk.xattr_units =
          static_cast<uint16_t>((xattrs.size() - kXattrHeaderSize) / sizeof(XattrEntry) + 1);
    }
    Layout layout = Layout::blocks;
    if (!inode.placement.chunks.empty()) {
      layout = Layout::chunks;
      disk.data = kBlocksPerChunkBits;
    } else if (record.body_offset != 0) {
      disk.data = block_at(record.body_offset);
    } else if (!body.empty()) {
      layout = Layout::after_inode;
    }
    disk.format = static_cast<uint16_t>(static_cast<uint16_t>(layout) << 1 | 1);

    std::string head;
    append_struct(head, disk);
    head += xattrs;
    blocks.replace(record.offset, head.size(), head);
    const uint64_t after_head = record.offset + head.size();
    blocks.replace(record.body_offset != 0 ? record.body_offset : after_head, body.size(), body);
  }

  uint32_t first_block_;
  std::vector<Record> records_;
  std::unordered_map<const void*, size_t> indexes_;
  uint64_t size_ = 0;
};

}  // namespace

Metadata encode_metadata(const Node& root, uint32_t first_block) {
  return Encoder(root, first_block).encode();
}

}  // namespace dsec::image
