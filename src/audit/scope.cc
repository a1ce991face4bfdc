#include "audit/scope.h"

#include <algorithm>

namespace dsec::audit {
namespace {

using image::GlobSet;

// The same glob from where the first link among its plain names leads. Empty if it has none.
std::string past_first_link(Trees& trees, std::string_view glob) {
  const size_t wildcard = glob.find_first_of("*?[");
  for (size_t end = 0; end < glob.size();) {
    end = std::min(glob.find('/', end + 1), glob.size());
    const std::string_view path = glob.substr(0, end);
    const image::StackPlace place = end <= wildcard ? trees.original(path) : image::StackPlace();
    if (!place.exists()) {
      break;
    }
    if (S_ISLNK(place.inode().mode)) {
      return cat(resolved(folder_of(path), place.inode().target), glob.substr(end));
    }
  }
  return "";
}

// A change is recorded where the file really is.
void add_through_links(Trees& trees, std::string glob, GlobSet& globs) {
  for (size_t hops = 0; hops <= image::kMaxLinkHops; ++hops) {
    if (glob.empty() || glob.size() > image::kMaxPathBytes) {
      return;
    }
    globs.add("", glob);
    glob = past_first_link(trees, glob);
  }
}

Scope::Match match_in(const GlobSet& globs, const Scope::Match& folder, std::string_view name) {
  if (folder.is_covered || folder.state.empty()) {
    return folder;
  }
  Scope::Match inner{globs.enter(folder.state, name)};
  inner.is_covered = globs.matches(inner.state);
  return inner;
}

}  // namespace

Scope::Scope(Trees& trees, const Places& places, const Rules& rules)
    : trees_(trees), places_(places) {
  for (const std::string& glob : rules.protect) {
    add_through_links(trees, glob, protect_);
    if (std::ranges::any_of(split(glob, '/'), is_tool_folder_name)) {
      add_through_links(trees, glob, protect_by_name_);
    }
  }
  for (const std::string& glob : rules.editable) {
    add_through_links(trees, glob, editable_);
  }
}

Scope::Standing Scope::at_root() const {
  return {{protect_.at_root()}, {protect_by_name_.at_root()}, {editable_.at_root()}};
}

Scope::Standing Scope::enter(const Standing& folder, std::string_view path) const {
  const std::string_view name = base_of(path);
  const bool is_dull = is_dull_folder(path, places_);
  // They are vast, and nothing in them can differ from the layers.
  const bool is_new_modules = name == "node_modules" && !trees_.original(path).exists();
  return {.protect = match_in(protect_, folder.protect, name),
          .protect_by_name = match_in(protect_by_name_, folder.protect_by_name, name),
          .editable = match_in(editable_, folder.editable, name),
          .is_dull = folder.is_dull || is_dull || is_new_modules,
          .is_tools =
              folder.is_tools || name == "__pycache__" || (is_dull && is_tool_folder_name(name))};
}

Scope::Standing Scope::at(std::string_view path) const {
  return path.empty() ? at_root() : enter(at(folder_of(path)), path);
}

Role Scope::role_at(std::string_view path, const Standing& standing) const {
  if (standing.editable.is_covered) {
    return Role::none;
  }
  if (standing.is_protected()) {
    return Role::protect;
  }
  return standing.is_dull ? Role::none : role_of(path, places_);
}

}  // namespace dsec::audit
