#include "image/real_folder.h"

#include "image/bounds.h"

namespace dsec::image {

Result<std::optional<std::string>> real_folder(std::string_view path, const ProbePath& probe) {
  std::vector<std::string> ahead;  // The next name is last.
  const auto go_along = [&](std::string_view text) {
    const auto names = split(text, '/');
    ahead.insert(ahead.end(), names.rbegin(), names.rend());
  };
  go_along(path);
  std::string real;
  for (size_t hops = 0; !ahead.empty();) {
    const std::string name = std::move(ahead.back());
    ahead.pop_back();
    if (name == ".." && !real.empty()) {
      real.resize(real.rfind('/'));
    }
    if (name.empty() || name == "." || name == "..") {
      continue;
    }
    std::string next = cat(real, '/', name);
    DSEC_TRY(inode, probe(next));
    if (inode && S_ISDIR(inode->mode) && next.size() <= kMaxPathBytes) {
      real = std::move(next);
      continue;
    }
    if (!inode || !S_ISLNK(inode->mode) || ++hops > kMaxLinkHops) {
      return std::nullopt;
    }
    if (inode->target.starts_with('/')) {
      real.clear();
    }
    go_along(inode->target);
  }
  return real;
}

}  // namespace dsec::image
