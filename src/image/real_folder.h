// Follows symbolic links in any tree, as a process whose root is that tree would.
#pragma once

#include <functional>

#include "image/entry.h"

namespace dsec::image {

// The mode and target of what is at an absolute path, none of whose folders is a link.
using ProbePath = std::function<Result<std::optional<Inode>>(const std::string&)>;

// The path without links of the folder that `path` leads to, if to any. The root's is empty.
Result<std::optional<std::string>> real_folder(std::string_view path, const ProbePath& probe);

}  // namespace dsec::image
