#include "image/snapshot.h"

#include "image/attributes.h"
#include "image/compose.h"
#include "image/layer_file.h"
#include "image/layer_stack.h"
#include "image/omission_rules.h"
#include "image/stored_tree.h"

namespace dsec::image {
namespace {

using Side = SandboxFile::Side;
using Packed = Result<std::unique_ptr<Node>>;  // Null if the layer needs nothing at that path.

constexpr const char* kRedirectXattr = "trusted.overlay.redirect";

// A path on the walk.
struct Visit {
  std::string path;  // Empty for the root.
  size_t depth = 0;
  std::optional<SandboxFile> upper;
  std::optional<SandboxFile> merged;  // Only in a renamed folder.
  OmissionRules::State rules;
  LazyPlace below;

  const SandboxFile& file() const { return upper ? *upper : *merged; }
};

// The rest are sockets, devices and whiteouts. overlayfs also reads whiteouts that are marked by an
// xattr, but never makes one, and a sandbox cannot set trusted.* itself.
bool is_kept_type(uint32_t mode) {
  return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode);
}

Packed delete_lower(Visit& visit) {
  DSEC_TRY(lower, visit.below.get());
  return lower->exists() ? std::make_unique<Node>(Node{new_whiteout()}) : nullptr;
}

// Adds the folders of `folders` that the sandbox has neither changed nor hidden.
void take_in(Node& layer, Node& folders) {
  for (auto& [name, folder] : folders.children) {
    auto& slot = layer.children[name];
    if (!slot) {
      slot = std::move(folder);
    } else if (slot->is_folder() && !slot->opaque) {
      take_in(*slot, *folder);
    }
  }
}

// Deletes what lies below at `names`, unless the layer already hides it.
Result<> remove_path(Node& folder, LazyPlace& below, std::span<const std::string_view> names) {
  LazyPlace place(below, names[0]);
  DSEC_TRY(lower, place.get());
  if (folder.opaque || !(names.size() == 1 ? lower->exists() : lower->is_folder())) {
    return {};
  }
  auto& slot = folder.children[std::string(names[0])];
  if (names.size() == 1) {
    slot = std::make_unique<Node>(Node{new_whiteout()});
    return {};
  }
  const bool is_new = !slot;
  if (is_new) {
    slot = std::make_unique<Node>(Node{std::make_shared<const Inode>(lower->inode())});
  }
  DSEC_CHECK(slot->is_folder() ? remove_path(*slot, place, names.subspan(1)) : ok());
  if (is_new && slot->children.empty()) {
    folder.children.erase(std::string(names[0]));
  }
  return {};
}

Result<bool> has_path(LazyPlace& folder, std::span<const std::string_view> names) {
  LazyPlace place(folder, names[0]);
  DSEC_TRY(lower, place.get());
  if (names.size() == 1) {
    return lower->exists();
  }
  return lower->is_folder() ? has_path(place, names.subspan(1)) : false;
}

Result<> remove_plain_paths(Node& root, LayerStack& below, const OmissionRules& rules) {
  for (const OmissionRules::Rule& rule : rules.rules()) {
    if (rule.plain_path.empty()) {
      continue;
    }
    const auto names = split(std::string_view(rule.plain_path).substr(1), '/');
    LazyPlace top(below);
    DSEC_TRY(was_there, has_path(top, names));
    rule.met = rule.met || was_there;
    DSEC_CHECK(remove_path(root, top, names));
  }
  return {};
}

Result<Layer> take_in_earlier(const Changes& changes, const Layer& packed,
                              const OmissionRules& rules, const OpenLayer& open, int scratch,
                              Meter& meter) {
  if (changes.taken_in == 0) {
    return packed;
  }
  const auto earlier = changes.below.end() - static_cast<ptrdiff_t>(changes.taken_in);
  std::vector<Layer> merged_in(earlier, changes.below.end());
  merged_in.push_back(packed);
  return squash({changes.below.begin(), earlier}, merged_in, or_in_scratch(open, packed, scratch),
                scratch, meter, &rules);
}

class Packer {
 public:
  Packer(const SandboxFile& merged, const OmissionRules& rules, uint32_t first_id,
         ErofsWriter& writer, Meter& meter)
      : merged_(merged), rules_(rules), first_id_(first_id), writer_(writer), meter_(meter) {}

  Result<Node> pack_root(SandboxFile upper, LayerStack& below) {
    Visit visit{.upper = std::move(upper), .rules = rules_.at_root(), .below = LazyPlace(below)};
    DSEC_TRY(xattrs, visit.file().xattrs());
    DSEC_TRY(inode, describe(visit.file(), xattrs));
    inode.mtime = {};  // It tells when the sandbox was made, and no later one shows it.
    Node root{std::make_shared<const Inode>(std::move(inode))};
    if (auto packed = pack_children(visit, root); !packed) {
      return fail_within(packed.error(), quote(failed_path_.empty() ? "/" : failed_path_));
    }
    return root;
  }

 private:
  Result<Inode> describe(const SandboxFile& file, const Xattrs& xattrs) {
    const struct stat& status = file.status();
    Inode inode{status.st_mode, sandbox_id(int64_t{status.st_uid} - first_id_),
                sandbox_id(int64_t{status.st_gid} - first_id_), status.st_mtim};
    DSEC_TRY(kept, filter_xattrs(xattrs, first_id_));
    inode.xattrs = std::move(kept);
    if (S_ISLNK(inode.mode)) {
      DSEC_TRY(target, file.target());
      inode.target = std::move(target);
    } else if (S_ISREG(inode.mode)) {
      inode.size = static_cast<uint64_t>(status.st_size);
      DSEC_TRY(placement, file.copy_to(writer_, meter_));
      inode.placement = std::move(placement);
    }
    DSEC_CHECK(spend(budget_, 0, cost_in_memory(inode)));
    return inode;
  }

  Packed pack_file(const SandboxFile& file) {
    const struct stat& status = file.status();
    const std::tuple identity(file.side(), status.st_dev, status.st_ino);
    if (const auto earlier = linked_.find(identity); earlier != linked_.end()) {
      return std::make_unique<Node>(Node{earlier->second});
    }
    DSEC_TRY(xattrs, file.xattrs());
    DSEC_TRY(inode, describe(file, xattrs));
    auto node = std::make_unique<Node>(Node{std::make_shared<const Inode>(std::move(inode))});
    if (status.st_nlink > 1) {
      linked_.emplace(identity, node->inode);
    }
    return node;
  }

  Packed pack_folder(Visit& visit) {
    DSEC_TRY(xattrs, visit.file().xattrs());
    DSEC_TRY(inode, describe(visit.file(), xattrs));
    auto node = std::make_unique<Node>(Node{std::make_shared<const Inode>(std::move(inode))});
    const bool renamed = xattrs.contains(kRedirectXattr);
    if (renamed && !visit.merged) {
      DSEC_TRY(merged, merged_.find(visit.path.substr(1)));
      if (!merged) {
        return fail(Code::invalid_request, "it was renamed, and a mount hides its content");
      }
      visit.merged = std::move(merged);
    }
    if (renamed || is_opaque(xattrs)) {
      // overlayfs marks most new folders as opaque, whether or not they hide one.
      DSEC_TRY(lower, visit.below.get());
      node->opaque = lower->is_folder();
      visit.below = LazyPlace();
    }
    DSEC_CHECK(pack_children(visit, *node));
    return node;
  }

  // Of the changes at and under this path, only deletions.
  Packed pack_omitted(Visit& visit) {
    DSEC_TRY(lower, visit.below.get());
    const uint32_t type = visit.file().status().st_mode & S_IFMT;
    if (!lower->exists() || (lower->inode().mode & S_IFMT) != type) {
      return delete_lower(visit);
    }
    if (type != S_IFDIR) {
      // Whoever emptied a history must not get the one below back.
      return rules_.is_history(visit.rules) ? delete_lower(visit) : nullptr;
    }
    DSEC_TRY(xattrs, visit.file().xattrs());
    if (xattrs.contains(kRedirectXattr) || is_opaque(xattrs)) {
      return delete_lower(visit);
    }
    auto node = std::make_unique<Node>(Node{std::make_shared<const Inode>(lower->inode())});
    DSEC_CHECK(pack_children(visit, *node));
    return node->children.empty() ? nullptr : std::move(node);
  }

  // In a renamed folder the upper file is still preferred: its inode tells which names it has.
  static Result<> open_child(const Visit& folder, const std::string& name, Visit& child) {
    if (folder.upper) {
      DSEC_TRY(upper, folder.upper->find(name));
      child.upper = std::move(upper);
    }
    if (folder.merged && (!child.upper || S_ISDIR(child.upper->status().st_mode))) {
      DSEC_TRY(merged, folder.merged->find(name));
      child.merged = std::move(merged);
    }
    return {};
  }

  Packed pack_child(Visit& folder, const std::string& name) {
    DSEC_CHECK(meter_.advance(0));
    Visit visit{.path = cat(folder.path, '/', name),
                .depth = folder.depth + 1,
                .rules = rules_.enter(folder.rules, name),
                .below = LazyPlace(folder.below, name)};
    DSEC_CHECK(open_child(folder, name, visit));
    if (!visit.upper && !visit.merged) {
      return nullptr;
    }
    const uint32_t mode = visit.file().status().st_mode;
    if (!is_kept_type(mode)) {
      return delete_lower(visit);
    }
    if (rules_.omits(visit.rules, mode)) {
      return pack_omitted(visit);
    }
    if (visit.depth > kMaxDepth || visit.path.size() > kMaxPathBytes) {
      return fail(Code::too_large, "the path is more than ", kMaxDepth, " levels deep or ",
                  kMaxPathBytes, " bytes long; remove it, or leave it out");
    }
    return S_ISDIR(mode) ? pack_folder(visit) : pack_file(visit.file());
  }

  Result<> pack_children(Visit& visit, Node& folder) {
    DSEC_TRY(names, (visit.merged ? *visit.merged : *visit.upper).list(budget_));
    for (std::string& name : names) {
      auto child = pack_child(visit, name);
      if (!child) {
        if (failed_path_.empty()) {
          failed_path_ = cat(visit.path, '/', name);
        }
        return Failure(std::move(child.error()));
      }
      if (*child) {
        folder.children.emplace_hint(folder.children.end(), std::move(name), std::move(*child));
      }
    }
    return {};
  }

  const SandboxFile& merged_;
  const OmissionRules& rules_;
  uint32_t first_id_;
  ErofsWriter& writer_;
  Meter& meter_;
  Budget budget_;
  std::map<std::tuple<Side, dev_t, ino_t>, std::shared_ptr<const Inode>> linked_;
  std::string failed_path_;  // The deepest, which is the first to be noted.
};

}  // namespace

Result<Layer> pack_changes(const Changes& changes, const Omissions& omissions,
                           const OpenLayer& open, int scratch, Meter& meter,
                           std::vector<std::string>* unmatched) {
  meter.begin("packing the changes");
  const auto open_root = [&](int folder, Side side) {
    return changes.open_root ? changes.open_root(side) : SandboxFile::root(folder, side);
  };
  DSEC_TRY(upper, open_root(changes.upper, Side::upper));
  DSEC_TRY(merged, open_root(changes.merged, Side::merged));
  DSEC_TRY(rules, OmissionRules::make(omissions, merged));
  std::vector<Layer> layers = changes.below;
  if (changes.folders) {
    layers.push_back(*changes.folders);
  }
  LayerStack below(std::move(layers), open);

  DSEC_TRY(writer, begin_layer(scratch));
  Packer packer(merged, rules, changes.first_id, writer, meter);
  DSEC_TRY(root, packer.pack_root(std::move(upper), below));
  if (changes.folders) {
    Budget budget;
    DSEC_TRY(folders, load_tree(*changes.folders, open, budget, meter));
    take_in(root, folders.root);
  }
  DSEC_CHECK(remove_plain_paths(root, below, rules));
  DSEC_TRY(packed, finish_layer(scratch, writer, root, meter));
  DSEC_TRY(layer, take_in_earlier(changes, packed, rules, open, scratch, meter));
  for (size_t index = 0; unmatched != nullptr && index < omissions.paths.size(); ++index) {
    if (!rules.rules()[index].met) {
      unmatched->push_back(omissions.paths[index]);
    }
  }
  return std::move(layer);
}

}  // namespace dsec::image
