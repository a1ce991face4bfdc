#include "os/tree.h"

#include <sys/stat.h>

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "os/file.h"

namespace dsec {
namespace {

// A depth-first walk that holds one descriptor and no path, so no depth can exhaust either.
class Walk {
 public:
  Result<> enter(int directory, const std::string& name) {
    DSEC_TRY(opened, open_at(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    DSEC_TRY(names, list_directory(opened.get()));
    struct stat status{};
    DSEC_SYS(fstat(opened.get(), &status), "stat ", name);
    levels_.push_back({name, status.st_ino, std::move(names)});
    current_ = std::move(opened);
    return {};
  }

  // Goes up a level, and gives the name of the folder just left. ESTALE if it had been moved.
  Result<std::string> leave() {
    std::string name = std::move(levels_.back().name);
    levels_.pop_back();
    if (levels_.empty()) {
      return name;
    }
    DSEC_TRY(parent, open_directory(current_.get(), ".."));
    struct stat status{};
    DSEC_SYS(fstat(parent.get(), &status), "stat the parent of ", name);
    if (status.st_ino != levels_.back().inode) {
      errno = ESTALE;
      return fail_errno("folder ", name, " was moved");
    }
    current_ = std::move(parent);
    return name;
  }

  // After leave() has failed: goes down again from the top, as far as the names still lead.
  void find_way_back(int directory) {
    for (size_t depth = 0; depth < levels_.size(); ++depth) {
      auto opened = open_at(depth == 0 ? directory : current_.get(), levels_[depth].name,
                            O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      if (!opened) {
        levels_.resize(depth);
        return;
      }
      current_ = std::move(*opened);
    }
  }

  std::optional<std::string> next_name() {
    auto& names = levels_.back().names;
    if (names.empty()) {
      return std::nullopt;
    }
    std::string name = std::move(names.back());
    names.pop_back();
    return name;
  }

  bool done() const { return levels_.empty(); }
  int current() const { return current_.get(); }

 private:
  struct Level {
    std::string name;
    ino_t inode;
    std::vector<std::string> names;
  };

  std::vector<Level> levels_;
  Fd current_;
};

}  // namespace

Result<> remove_tree(int directory, const std::string& name) {
  if (unlinkat(directory, name.c_str(), 0) == 0 || errno == ENOENT) {
    return {};
  }
  Walk walk;
  DSEC_CHECK(walk.enter(directory, name));
  while (!walk.done()) {
    if (const auto entry = walk.next_name()) {
      if (unlinkat(walk.current(), entry->c_str(), 0) == 0) {
        continue;
      }
      if (errno != EISDIR) {
        return fail_errno("remove ", *entry);
      }
      DSEC_CHECK(walk.enter(walk.current(), *entry));
    } else {
      DSEC_TRY(left, walk.leave());
      const int parent = walk.done() ? directory : walk.current();
      DSEC_SYS(unlinkat(parent, left.c_str(), AT_REMOVEDIR), "remove folder ", left);
    }
  }
  return {};
}

Result<uint64_t> measure_tree(int directory, const std::string& name) {
  Walk walk;
  DSEC_CHECK(walk.enter(directory, name));
  std::unordered_set<ino_t> linked;
  uint64_t bytes = 0;
  while (!walk.done()) {
    const auto entry = walk.next_name();
    if (!entry) {
      if (!walk.leave()) {
        walk.find_way_back(directory);
      }
      continue;
    }
    struct stat status{};
    if (fstatat(walk.current(), entry->c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
      continue;
    }
    const bool is_folder = S_ISDIR(status.st_mode);
    if (is_folder || status.st_nlink == 1 || linked.insert(status.st_ino).second) {
      bytes += std::max(static_cast<uint64_t>(status.st_blocks) * 512, kInodeCost);
    }
    if (is_folder) {
      std::ignore = walk.enter(walk.current(), *entry);  // It may be gone by now.
    }
  }
  return bytes;
}

}  // namespace dsec
