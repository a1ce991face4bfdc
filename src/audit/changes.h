// Lists the paths at which a sandbox differs from its image and layers.
#pragma once

#include "audit/trees.h"

namespace dsec::audit {

struct ChangedPath {
  enum class How : uint8_t { added, modified, deleted };

  std::string path;
  How how = How::added;
  uint32_t mode = 0;  // Of a deleted one, what it was.
  uint64_t size_bytes = 0;
};

struct ChangedPaths {
  std::vector<ChangedPath> paths;  // A folder's by name, each before what it holds.
  bool truncated = false;
};

// `originals` is as `trees` was given it. No content is read, so a file that was written again as
// it was counts as modified. A deleted folder is one path.
Result<ChangedPaths> list_changes(Trees& trees, size_t originals, size_t most);

}  // namespace dsec::audit
