#include "node/verify/paths.h"

#include <algorithm>

#include "image/layer_tree.h"

namespace dsec::verify {
namespace {

// One name on the way, in the root that a plan would make.
struct Foothold {
  std::string path;
  const Planned* planned = nullptr;
  StackPlace top;

  // Null if nothing is there.
  const image::Inode* inode() const {
    if (planned != nullptr) {
      return planned->action == Planned::Action::remove ? nullptr : &planned->inode;
    }
    return top.exists() ? &top.inode() : nullptr;
  }

  uint32_t mode() const { return inode() != nullptr ? inode()->mode : 0; }
};

Result<Foothold> step_down(Trees& trees, const Foothold& folder, const std::string& name) {
  Foothold next{cat(folder.path, '/', name)};
  if (S_ISDIR(folder.mode())) {
    DSEC_TRY(top, trees.child(folder.top, name));
    next.top = std::move(top);
    next.planned = folder.planned != nullptr ? folder.planned->find(name) : nullptr;
  }
  return next;
}

bool has_wildcard(std::string_view name) { return name.find_first_of("*?[") != std::string::npos; }

std::string path_of(std::span<const std::string_view> names) {
  std::string path;
  for (const std::string_view name : names) {
    path += cat('/', name);
  }
  return path;
}

}  // namespace

Result<Destination> follow(Trees& trees, const Planned& changes, std::string_view path,
                           image::Budget& budget) {
  std::vector<std::string> ahead;  // The next name is last.
  const auto go_along = [&](std::string_view text) {
    const auto names = names_along(text);
    ahead.insert(ahead.end(), names.rbegin(), names.rend());
  };
  const auto is_hidden = [&](const Foothold& foothold) {
    return trees.is_hidden(foothold.top) || (foothold.planned && foothold.planned->holds_hidden);
  };
  go_along(path);
  Destination end;
  std::vector<Foothold> trail{{"", &changes, trees.top_root()}};
  while (!ahead.empty() && end.links.size() <= image::kMaxLinkHops) {
    const std::string name = std::move(ahead.back());
    ahead.pop_back();
    DSEC_CHECK(image::spend(budget, 1, 0));
    end.is_blocked |= trail.back().mode() != 0 && !S_ISDIR(trail.back().mode());
    if (name == "..") {
      trail.resize(std::max<size_t>(trail.size() - 1, 1));
      continue;
    }
    end.meets_kernel |= trail.size() == 1 && is_kernel_folder(name);
    DSEC_TRY(next, step_down(trees, trail.back(), name));
    if (!S_ISLNK(next.mode())) {
      trail.push_back(std::move(next));
      continue;
    }
    end.is_hidden |= is_hidden(next);
    end.links.push_back(next.path);
    trail.resize(next.inode()->target.starts_with('/') ? 1 : trail.size());
    go_along(next.inode()->target);
  }
  const bool loops = end.links.size() > image::kMaxLinkHops;
  end.is_blocked |= loops;
  end.is_hidden |= !loops && is_hidden(trail.back());
  end.mode = loops ? 0 : trail.back().mode();
  end.path = std::move(trail.back().path);
  end.top = std::move(trail.back().top);
  return end;
}

Result<Rules> Rules::make(Trees& trees, const VerifyRequest& request) {
  Rules rules;
  for (const std::string& pattern : request.keep) {
    DSEC_CHECK(rules.add_pattern(trees, pattern, false));
  }
  for (const std::string& pattern : request.restore) {
    DSEC_CHECK(rules.add_pattern(trees, pattern, true));
  }
  for (const PathText& file : request.files) {
    DSEC_CHECK(rules.add_file(trees, file));
  }
  return rules;
}

// A change is recorded where the file really is. So for each of the base's links among the
// pattern's plain names, this adds the rest of the pattern at the link's target.
Result<> Rules::add_pattern(Trees& trees, std::string_view pattern, bool restores) {
  const std::vector<std::string_view> all = names_along(pattern);
  const std::span names(all);
  if (names.empty()) {
    (restores ? restores_all_ : keeps_all_) = true;
    return {};
  }
  image::GlobSet& globs = restores ? restore_ : keep_;
  globs.add("", path_of(names));
  size_t links = 0;
  for (size_t count = 1; count <= names.size() && !has_wildcard(names[count - 1]); ++count) {
    DSEC_TRY(end, follow(trees, Planned(), path_of(names.first(count)), budget_));
    if (end.is_blocked || std::exchange(links, end.links.size()) == end.links.size()) {
      continue;
    }
    if (!end.path.empty() || count < names.size()) {
      globs.add(end.path, path_of(names.subspan(count)));
    }
    // Or the agent could point one of them elsewhere.
    for (size_t index = 0; restores && index < links; ++index) {
      restore_.add(end.links[index], "");
    }
  }
  return {};
}

Result<> Rules::add_file(Trees& trees, const PathText& file) {
  const auto refuse = [&](std::string_view why) {
    return fail(Code::invalid_request, quote(file.path), " in \"files\" ", why);
  };
  const std::vector<std::string_view> given = names_along(file.path);
  DSEC_TRY(parent,
           follow(trees, files_, path_of(std::span(given).first(given.size() - 1)), budget_));
  if (parent.is_blocked || parent.meets_kernel || (parent.mode != 0 && !S_ISDIR(parent.mode))) {
    return refuse("lies under something that is not a folder; choose another path");
  }
  for (const std::string& link : parent.links) {
    restore_.add(link, "");
  }
  DSEC_TRY(replaced, trees.child(parent.top, given.back()));
  Planned* folder = &files_;
  folder->holds_hidden = true;
  for (const std::string_view name : names_along(parent.path)) {
    folder = &folder->children[std::string(name)];
    folder->holds_hidden = true;
  }
  if (replaced.is_folder() || folder->find(given.back()) != nullptr) {
    return refuse("is a folder, or is given twice; choose another path");
  }
  Planned& planned = folder->children[std::string(given.back())];
  planned = {.action = Planned::Action::hidden, .text = file.text, .holds_hidden = true};
  if (replaced.exists() && S_ISREG(replaced.inode().mode)) {
    planned.inode = {replaced.inode().mode, replaced.inode().uid, replaced.inode().gid};
  } else {
    planned.inode.mode = S_IFREG | (file.text.starts_with("#!") ? 0755 : 0644);
  }
  planned.inode.size = file.text.size();
  clock_gettime(CLOCK_REALTIME_COARSE, &planned.inode.mtime);
  return {};
}

Standing Rules::at_root() const {
  return {keep_.at_root(), restore_.at_root(), keeps_all_, restores_all_};
}

Standing Rules::enter(const Standing& folder, std::string_view name) const {
  if (folder.restored) {
    return {.restored = true};
  }
  Standing standing{.restore = restore_.enter(folder.restore, name), .kept = folder.kept};
  standing.restored = restore_.matches(standing.restore);
  if (!folder.kept) {
    standing.keep = keep_.enter(folder.keep, name);
    standing.kept = keep_.matches(standing.keep);
  }
  return standing;
}

Standing Rules::at(std::string_view path) const {
  Standing standing = at_root();
  for (const std::string_view name : names_along(path)) {
    standing = enter(standing, name);
  }
  return standing;
}

Result<bool> Rules::restores_under(Trees& trees, const StackPlace& folder, const Standing& standing,
                                   image::Budget& budget) const {
  if (standing.restore.empty()) {
    return false;
  }
  DSEC_TRY(names, trees.names_in(folder));
  for (const std::string& name : names) {
    DSEC_CHECK(image::spend(budget, 1, 0));
    const Standing inner = enter(standing, name);
    DSEC_TRY(place, inner.restore.empty() ? StackPlace() : trees.child(folder, name));
    DSEC_TRY(found, inner.restored ? place.exists() : restores_under(trees, place, inner, budget));
    if (found) {
      return true;
    }
  }
  return false;
}

}  // namespace dsec::verify
