#include <set>

#include "image/compose.h"
#include "image/layer_file.h"
#include "image/layer_stack.h"
#include "image/real_folder.h"

namespace dsec::image {
namespace {

bool same_access(const Inode& left, const Inode& right) {
  return left.mode == right.mode && left.uid == right.uid && left.gid == right.gid &&
         left.xattrs == right.xattrs;
}

std::vector<Layer> layers_of(const std::vector<StackedLayer>& stack) {
  std::vector<Layer> layers;
  layers.reserve(stack.size());
  for (const StackedLayer& stacked : stack) {
    layers.push_back(stacked.layer);
  }
  return layers;
}

class FolderMender {
 public:
  FolderMender(const std::vector<StackedLayer>& stack, const OpenLayer& open)
      : stack_(stack), layers_(layers_of(stack), open) {}

  Result<Node> mend_all() {
    DSEC_TRY(root, layers_.root());
    return mend(root, "", 0);
  }

 private:
  bool is_loose(const StackPart& part) const { return !stack_[part.layer].loose_name.empty(); }

  // A loose layer has a say only about a folder that it was the first to make.
  const Inode& rightful_inode(const StackPlace& folder) const {
    for (const StackPart& part : folder.parts) {
      if (!is_loose(part)) {
        return part.stored.inode;
      }
    }
    return folder.parts.back().stored.inode;
  }

  // Nothing lies under the lowest part, so what a loose layer alone has is never read.
  Result<std::set<std::string>> loose_subfolders(const StackPlace& folder) {
    std::set<std::string> subfolders;
    for (const StackPart& part : std::span(folder.parts).first(folder.parts.size() - 1)) {
      if (!is_loose(part)) {
        continue;
      }
      DSEC_TRY(names, layers_.list(part));
      for (StoredName& entry : names) {
        if (entry.is_folder) {
          subfolders.insert(std::move(entry.name));
        }
      }
    }
    return subfolders;
  }

  Result<std::optional<Inode>> probe(const StackPlace& root, std::string_view path) {
    StackPlace place = root;
    for (const auto name : split(path.substr(1), '/')) {
      DSEC_CHECK(spend(budget_, 1, 0));
      DSEC_TRY(child, layers_.child(place, name));
      place = std::move(child);
    }
    return place.exists() ? std::optional(place.inode()) : std::nullopt;
  }

  Result<> check_hides_no_link(const StackPlace& folder, const std::string& path) {
    const StackPart& lowest = folder.parts.back();
    if (!is_loose(lowest) || !folder.replaced || !S_ISLNK(folder.replaced->mode)) {
      return {};
    }
    DSEC_TRY(root, layers_.root(lowest.layer));
    DSEC_TRY(real, real_folder(path, [&](const std::string& step) { return probe(root, step); }));
    if (!real) {
      return {};
    }
    const std::string place = real->empty() ? "/" : *real;
    // Where /lib leads to /usr/lib, the whole layer can move to /usr.
    const std::string other_fix = real->ends_with(path) && *real != path
                                      ? cat(", or import the layer with --at ",
                                            quote(real->substr(0, real->size() - path.size())))
                                      : "";
    return fail(Code::invalid_request, "layer ", quote(stack_[lowest.layer].loose_name),
                " has the folder ", quote(path), ", which would hide a symbolic link to ",
                quote(folder.replaced->target), " below it; move that folder to ", quote(place),
                other_fix);
  }

  // The folder as it should be, with those of its subfolders that lead to something to mend.
  Result<Node> mend(const StackPlace& folder, const std::string& path, size_t depth) {
    if (depth > kMaxDepth) {
      return damaged_layer("its folders nest too deep");
    }
    Node node{std::make_shared<const Inode>(rightful_inode(folder))};
    DSEC_TRY(names, loose_subfolders(folder));
    for (const std::string& name : names) {
      DSEC_CHECK(spend(budget_, 1, name.size()));
      DSEC_TRY(place, layers_.child(folder, name));
      if (!place.is_folder()) {
        continue;
      }
      const std::string child_path = cat(path, '/', name);
      DSEC_CHECK(check_hides_no_link(place, child_path));
      DSEC_TRY(child, mend(place, child_path, depth + 1));
      if (!child.children.empty() || !same_access(*child.inode, place.inode())) {
        DSEC_CHECK(spend(budget_, 0, cost_in_memory(*child.inode)));
        node.children[name] = std::make_unique<Node>(std::move(child));
      }
    }
    return node;
  }

  const std::vector<StackedLayer>& stack_;
  LayerStack layers_;
  Budget budget_;
};

}  // namespace

Result<std::optional<Layer>> make_folder_layer(const std::vector<StackedLayer>& stack,
                                               const OpenLayer& open, int scratch) {
  bool loose_on_another = false;
  for (size_t index = 1; index < stack.size(); ++index) {
    loose_on_another |= !stack[index].loose_name.empty();
  }
  if (!loose_on_another) {
    return std::nullopt;
  }
  DSEC_TRY(root, FolderMender(stack, open).mend_all());
  if (root.children.empty()) {
    return std::nullopt;
  }
  Meter unseen({}, {});
  DSEC_TRY(writer, begin_layer(scratch));
  DSEC_TRY(layer, finish_layer(scratch, writer, root, unseen));
  return std::move(layer);
}

}  // namespace dsec::image
