#include "audit/changes.h"

#include <algorithm>

namespace dsec::audit {
namespace {

class ChangeWalk {
 public:
  ChangeWalk(Trees& trees, size_t originals, size_t most)
      : trees_(trees), originals_(originals), most_(most) {}

  // `upper` may be null. `lower` is what shows through it.
  void visit(const std::string& path, const image::SandboxFile* upper,
             const image::StackPlace& lower) {
    for (const std::string& name : names_in(path, upper, lower)) {
      if (is_full_ || trees_.failure()) {
        return;
      }
      const std::string inner = cat(path, '/', name);
      if (inner.size() > image::kMaxPathBytes ||
          std::cmp_greater(std::ranges::count(path, '/'), image::kMaxDepth)) {
        found.truncated = true;
        continue;
      }
      const auto file = upper != nullptr ? trees_.child(*upper, name) : std::nullopt;
      compare(inner, file ? &*file : nullptr,
              lower.is_folder() ? trees_.lower(inner) : image::StackPlace());
    }
  }

  ChangedPaths found;

 private:
  using How = ChangedPath::How;

  // From a fork's parent, or a checkpoint.
  bool is_inherited(const image::StackPart& part) const { return part.layer >= originals_; }

  std::vector<std::string> names_in(const std::string& path, const image::SandboxFile* upper,
                                    const image::StackPlace& lower) {
    image::StackPlace inherited = lower;
    const bool shows_original =
        std::erase_if(inherited.parts, [&](const auto& part) { return !is_inherited(part); }) > 0;
    std::vector<std::string> names = trees_.list(inherited);
    if (upper != nullptr) {
      std::ranges::move(trees_.list(*upper), std::back_inserter(names));
    }
    // A folder that was made anew has no whiteouts for what the old one held.
    if (!shows_original) {
      std::ranges::move(trees_.list(trees_.original(path)), std::back_inserter(names));
    }
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return names;
  }

  void compare(const std::string& path, const image::SandboxFile* upper, image::StackPlace lower) {
    const image::StackPlace before = trees_.original(path);
    const bool exists = upper != nullptr ? !S_ISCHR(upper->status().st_mode) : lower.exists();
    if (!exists) {
      if (before.exists()) {
        add({path, How::deleted, before.inode().mode});
      }
      return;
    }
    if (upper == nullptr && !is_inherited(lower.parts.front())) {
      return;
    }
    const uint32_t mode = upper != nullptr ? upper->status().st_mode : lower.inode().mode;
    const How how = before.exists() ? How::modified : How::added;
    if (!S_ISDIR(mode)) {
      add({path, how, mode,
           upper != nullptr ? static_cast<uint64_t>(upper->status().st_size) : lower.inode().size});
      return;
    }
    if (!before.is_folder()) {
      add({path, how, mode});
    }
    if (!lower.is_folder() || (upper != nullptr && trees_.hides_lower(*upper, path))) {
      lower = {};
    }
    visit(path, upper, lower);
  }

  void add(ChangedPath change) {
    if (found.paths.size() == most_) {
      is_full_ = found.truncated = true;
    } else if (!trees_.failure()) {  // After one, every file seems absent.
      found.paths.push_back(std::move(change));
    }
  }

  Trees& trees_;
  const size_t originals_;
  const size_t most_;
  bool is_full_ = false;
};

}  // namespace

Result<ChangedPaths> list_changes(Trees& trees, size_t originals, size_t most) {
  ChangeWalk walk(trees, originals, most);
  walk.visit("", &trees.root(), trees.lower(""));
  if (const std::optional<Error>& failure = trees.failure()) {
    if (failure->code != Code::too_large && failure->code != Code::request_timeout) {
      return Failure(*failure);
    }
    walk.found.truncated = true;
  }
  return std::move(walk.found);
}

}  // namespace dsec::audit
