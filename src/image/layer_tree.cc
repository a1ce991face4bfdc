#include "image/layer_tree.h"

namespace dsec::image {
namespace {

const std::shared_ptr<const Inode>& plain_folder() {
  static const auto inode = std::make_shared<const Inode>();
  return inode;
}

Result<std::vector<std::string_view>> parse_path(std::string_view text) {
  if (text.size() > kMaxPathBytes) {
    return fail(Code::too_large, "the path is longer than ", kMaxPathBytes, " bytes");
  }
  std::vector<std::string_view> path;
  for (const auto name : split(text, '/')) {
    if (name == "..") {
      if (path.empty()) {
        return fail(Code::invalid_request, "the path leads outside the image");
      }
      path.pop_back();
    } else if (!name.empty() && name != ".") {
      path.push_back(name);
    }
  }
  return path;
}

std::string join(const std::vector<std::string_view>& path) {
  std::string text;
  for (const auto name : path) {
    text += cat('/', name);
  }
  return text;
}

// overlayfs lists a whiteout as a broken entry if its folder merges with no other.
void drop_idle_whiteouts(Node& folder, const Node* lower) {
  const Node* below = folder.opaque ? nullptr : lower;
  std::erase_if(folder.children, [&](const auto& child) {
    return child.second->is_whiteout() && find_child(below, child.first) == nullptr;
  });
  for (auto& [name, child] : folder.children) {
    drop_idle_whiteouts(*child, find_child(below, name));
  }
}

void merge(Node& lower, Node& upper) {
  lower.inode = upper.inode;
  for (auto& [name, child] : upper.children) {
    Node* below = find_child(&lower, name);
    if (child->is_whiteout()) {
      lower.children.erase(name);
    } else if (below != nullptr && below->is_folder() && child->is_folder() && !child->opaque) {
      merge(*below, *child);
    } else {
      lower.children[name] = std::move(child);
    }
  }
}

}  // namespace

Node* find_child(const Node* folder, std::string_view name) {
  if (folder == nullptr) {
    return nullptr;
  }
  const auto found = folder->children.find(name);
  return found != folder->children.end() ? found->second.get() : nullptr;
}

// Each gets its own inode: shared ones would be written as hard links.
std::shared_ptr<const Inode> new_whiteout() {
  return std::make_shared<const Inode>(Inode{.mode = S_IFCHR});
}

uint64_t cost_in_memory(const Inode& inode) {
  constexpr uint64_t kMapNodeBytes = 96;
  uint64_t bytes = inode.target.size() + inode.placement.chunks.size() * sizeof(uint32_t);
  for (const auto& [name, value] : inode.xattrs) {
    bytes += kMapNodeBytes + name.size() + value.size();
  }
  return bytes;
}

Result<> spend(Budget& budget, uint64_t entries, uint64_t bytes) {
  if (entries > budget.entries) {
    return fail(Code::too_large, "the image has too many entries");
  }
  if (bytes > budget.bytes) {
    return fail(Code::too_large, "the image's names, links and xattrs take too much room");
  }
  budget.entries -= entries;
  budget.bytes -= bytes;
  return {};
}

const Node* LayerTree::Place::visible() const {
  if (upper == nullptr) {
    return lower;
  }
  return upper->is_whiteout() ? nullptr : upper;
}

LayerTree::Place LayerTree::Place::child(std::string_view child_name) const {
  const bool hides = upper != nullptr && (upper->opaque || !upper->is_folder());
  return {child_name, find_child(upper, child_name),
          hides ? nullptr : find_child(lower, child_name)};
}

LayerTree::LayerTree(Budget budget, CopyUp copy_up)
    : budget_(budget),
      copy_up_(std::move(copy_up)),
      lower_{plain_folder()},
      upper_{plain_folder()} {}

// Follows links as a process whose root is the image would. Folders on the trail may be missing.
Result<LayerTree::Trail> LayerTree::resolve_parent(const Path& path) {
  Trail trail{{"", &upper_, &lower_}};
  Path ahead(path.rbegin() + 1, path.rend());
  size_t hops = 0;
  while (!ahead.empty()) {
    const std::string_view name = ahead.back();
    ahead.pop_back();
    if (name == ".." && trail.size() > 1) {
      trail.pop_back();
    }
    if (name.empty() || name == "." || name == "..") {
      continue;
    }
    const Place place = trail.back().child(name);
    const Node* node = place.visible();
    if (node == nullptr || !S_ISLNK(node->inode->mode)) {
      trail.push_back(place);
      continue;
    }
    if (++hops > kMaxLinkHops) {
      return fail(Code::invalid_request, "its folder is a loop of symbolic links");
    }
    const Path target = split(node->inode->target, '/');
    ahead.insert(ahead.end(), target.rbegin(), target.rend());
    if (node->inode->target.starts_with('/')) {
      trail.resize(1);
    }
  }
  if (trail.size() > kMaxDepth) {
    return fail(Code::too_large, "the path is more than ", kMaxDepth, " levels deep");
  }
  return trail;
}

// overlayfs shows a folder as the topmost layer has it, so unlisted ones are copied from below.
Result<Node*> LayerTree::make_parent(const Path& path) {
  DSEC_TRY(trail, resolve_parent(path));
  Node* folder = &upper_;
  for (const Place& place : std::span(trail).subspan(1)) {
    const Node* node = place.visible();
    if (node == nullptr || place.upper == nullptr) {
      const bool inherit = node != nullptr && node->is_folder();
      DSEC_CHECK(put(*folder, place.name, inherit ? node->inode : plain_folder()));
    } else if (!node->is_folder()) {
      return fail(Code::invalid_request, quote(place.name), " is not a folder");
    }
    folder = find_child(folder, place.name);
  }
  return folder;
}

// The later of two entries wins, but a folder listed twice keeps what is in it.
Result<> LayerTree::put(Node& folder, std::string_view name, std::shared_ptr<const Inode> inode) {
  if (name.size() > kMaxNameBytes) {
    return fail(Code::too_large, "a name is longer than ", kMaxNameBytes, " bytes");
  }
  DSEC_CHECK(spend(budget_, 1, name.size()));
  auto& slot = folder.children[std::string(name)];
  if (slot && slot->is_folder() && S_ISDIR(inode->mode)) {
    slot->inode = std::move(inode);
    return {};
  }
  // What stood here hid any lower folder of this name, which must stay hidden.
  const bool opaque = slot && S_ISDIR(inode->mode);
  slot = std::make_unique<Node>(Node{std::move(inode), {}, opaque});
  return {};
}

// A whiteout acts on lower layers only, wherever it stands among this layer's entries.
Result<> LayerTree::add_whiteout(const Path& path) {
  const std::string_view name = path.back().substr(kWhiteoutPrefix.size());
  if (name.empty() || name == "." || name == "..") {
    return fail(Code::invalid_request, "the whiteout names no file");
  }
  const bool is_opaque_mark = path.back() == kOpaqueMark;
  DSEC_TRY(trail, resolve_parent(path));
  const Node* parent = trail.back().visible();
  if (parent != nullptr ? !parent->is_folder() : !is_opaque_mark) {
    return {};  // Some builders list the old content of a folder that they removed or replaced.
  }
  DSEC_TRY(folder, make_parent(path));
  if (is_opaque_mark) {
    folder->opaque = true;
    return {};
  }
  if (Node* listed = find_child(folder, name)) {
    listed->opaque = listed->is_folder();
    return {};
  }
  return put(*folder, name, new_whiteout());
}

Result<> LayerTree::add_hard_link(const Path& path, std::string_view original) {
  DSEC_TRY(original_path, parse_path(original));
  if (skipped_.contains(join(original_path))) {
    return {};
  }
  Place place;
  if (!original_path.empty()) {
    DSEC_TRY(trail, resolve_parent(original_path));
    place = trail.back().child(original_path.back());
  }
  const Node* node = place.visible();
  if (node == nullptr || node->is_folder()) {
    return fail(Code::invalid_request, "it is a hard link to ", quote(original),
                ", which is not a file in the image");
  }
  auto inode = node->inode;
  if (place.upper == nullptr) {
    // A link cannot span file systems, so both names move into this layer.
    Inode copy = *inode;
    DSEC_TRY(placement, copy_up_(copy));
    copy.placement = std::move(placement);
    DSEC_CHECK(spend(budget_, 0, cost_in_memory(copy)));
    inode = std::make_shared<const Inode>(std::move(copy));
    DSEC_TRY(home, make_parent(original_path));
    DSEC_CHECK(put(*home, original_path.back(), inode));
  }
  DSEC_TRY(folder, make_parent(path));
  return put(*folder, path.back(), std::move(inode));
}

Result<> LayerTree::add(Entry entry, Whiteouts whiteouts) {
  DSEC_TRY(path, parse_path(entry.path));
  const uint32_t mode = entry.inode.mode;
  if (path.empty()) {
    if (entry.hard_link || !S_ISDIR(mode)) {
      return fail(Code::invalid_request, "the root must be a folder");
    }
    upper_.inode = std::make_shared<const Inode>(std::move(entry.inode));
    return {};
  }
  if (whiteouts == Whiteouts::apply && path.back().starts_with(kWhiteoutPrefix)) {
    return add_whiteout(path);
  }
  if (entry.hard_link) {
    return add_hard_link(path, *entry.hard_link);
  }
  if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode)) {
    // A sandbox has its own /dev, and overlayfs would take device 0:0 for a whiteout.
    skipped_.insert(join(path));
    return spend(budget_, 1, entry.path.size());
  }
  skipped_.erase(join(path));
  if (S_ISLNK(mode) && (entry.inode.target.empty() || entry.inode.target.size() > kMaxPathBytes)) {
    return fail(Code::invalid_request, "a link's target must be 1 to ", kMaxPathBytes, " bytes");
  }
  DSEC_CHECK(spend(budget_, 0, cost_in_memory(entry.inode)));
  DSEC_TRY(folder, make_parent(path));
  return put(*folder, path.back(), std::make_shared<const Inode>(std::move(entry.inode)));
}

const Node& LayerTree::seal() {
  // overlayfs ignores the mark on a layer's root, so each name below is hidden by itself.
  if (std::exchange(upper_.opaque, false)) {
    for (const auto& [name, below] : lower_.children) {
      auto& slot = upper_.children[name];
      if (slot) {
        slot->opaque = slot->is_folder();
      } else {
        slot = std::make_unique<Node>(Node{new_whiteout()});
      }
    }
  }
  drop_idle_whiteouts(upper_, &lower_);
  return upper_;
}

void LayerTree::start_next_layer() {
  merge(lower_, upper_);
  upper_ = Node{lower_.inode};
  skipped_.clear();
}

}  // namespace dsec::image
