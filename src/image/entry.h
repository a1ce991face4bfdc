// The entries of a tar archive or a folder, as an import reads them.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <vector>

#include "base/result.h"

namespace dsec::image {

using Xattrs = std::map<std::string, std::string>;

// Where a regular file's bytes are.
struct Placement {
  size_t layer = 0;  // Counted from the lowest.
  uint32_t first_block = 0;
  std::vector<uint32_t> chunks;  // Only for a file with holes: the first block of each chunk.
};

struct Inode {
  uint32_t mode = S_IFDIR | 0755;
  uint32_t uid = 0;
  uint32_t gid = 0;
  timespec mtime{};
  uint64_t size = 0;   // Of a regular file.
  std::string target;  // Of a symbolic link.
  Xattrs xattrs;
  Placement placement;
};

struct Entry {
  std::string path;
  Inode inode;
  std::optional<std::string> hard_link;  // The path of the file that this is another name for.
};

// Part of a file. Parts come in order; what lies between them is zeros.
struct Piece {
  uint64_t offset = 0;
  std::string_view bytes;  // Empty after the last part.
};

class FileContent {
 public:
  virtual ~FileContent() = default;
  virtual Result<Piece> read() = 0;
};

// As content, it is that of the entry last given.
class EntryReader : public FileContent {
 public:
  virtual Result<std::optional<Entry>> next() = 0;
};

}  // namespace dsec::image
