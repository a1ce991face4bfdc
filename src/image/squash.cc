#include "image/compose.h"
#include "image/layer_file.h"
#include "image/layer_stack.h"
#include "image/omission_rules.h"
#include "image/stored_tree.h"

namespace dsec::image {
namespace {

// Whiteouts stay, since layers further down may have what they name.
void lay_over(Node& lower, Node upper) {
  lower.inode = std::move(upper.inode);
  for (auto& [name, child] : upper.children) {
    auto& slot = lower.children[name];
    if (slot && slot->is_folder() && child->is_folder() && !child->opaque) {
      lay_over(*slot, std::move(*child));
      continue;
    }
    // What stood here hid any folder further down, which must stay hidden.
    child->opaque = child->is_folder() && (child->opaque || slot);
    slot = std::move(child);
  }
}

Result<> drop_idle_marks(Node& folder, LazyPlace& below) {
  for (auto child = folder.children.begin(); child != folder.children.end();) {
    Node& node = *child->second;
    LazyPlace place(below, child->first);
    if (node.is_whiteout() || node.opaque) {
      DSEC_TRY(hidden, place.get());
      if (node.is_whiteout() && !hidden->exists()) {
        child = folder.children.erase(child);
        continue;
      }
      node.opaque = node.opaque && hidden->is_folder();
    }
    LazyPlace nothing;
    DSEC_CHECK(drop_idle_marks(node, node.opaque ? nothing : place));
    ++child;
  }
  return {};
}

// As when changes are packed: of what is omitted, only the deletions stay.
Result<> drop_omitted(Node& folder, LazyPlace& below, const OmissionRules& rules,
                      const OmissionRules::State& at) {
  for (auto& [name, node] : folder.children) {
    LazyPlace place(below, name);
    const OmissionRules::State state = rules.enter(at, name);
    const uint32_t mode = node->inode->mode;
    const bool omitted = !node->is_whiteout() && rules.omits(state, mode);
    if (omitted) {
      DSEC_TRY(lower, place.get());
      const bool is_alike = lower->exists() && ((lower->inode().mode ^ mode) & S_IFMT) == 0;
      if (!is_alike || node->opaque || (!S_ISDIR(mode) && rules.is_history(state))) {
        *node = Node{new_whiteout()};
      } else if (S_ISDIR(mode)) {
        node->inode = std::make_shared<const Inode>(lower->inode());
      }
    }
    LazyPlace nothing;
    DSEC_CHECK(drop_omitted(*node, node->opaque ? nothing : place, rules, state));
    if (omitted && !node->is_whiteout() && node->children.empty()) {
      node.reset();
    }
  }
  std::erase_if(folder.children, [](const auto& child) { return !child.second; });
  return {};
}

Result<> copy_shown_files(const StoredTree& tree, ErofsWriter& writer, Meter& meter) {
  for (const auto& file : tree.files) {
    if (file.use_count() == 1) {
      continue;  // Higher layers took all its names.
    }
    StoredContent content = tree.content_of(*file, meter);
    DSEC_TRY(placement, writer.add_file(file->size, content));
    file->placement = std::move(placement);
  }
  return {};
}

}  // namespace

Result<Layer> squash(const std::vector<Layer>& below, const std::vector<Layer>& layers,
                     const OpenLayer& open, int scratch, Meter& meter, const OmissionRules* rules) {
  meter.begin(cat("merging ", layers.size(), " layers"));
  Budget budget;
  Node root{std::make_shared<const Inode>()};
  std::vector<StoredTree> trees;
  for (const Layer& layer : layers) {
    DSEC_TRY(tree, load_tree(layer, open, budget, meter));
    tree.reader->drop_cache();
    lay_over(root, std::move(tree.root));
    trees.push_back(std::move(tree));
  }
  LayerStack stack(below, open);
  LazyPlace lower_root(stack);
  DSEC_CHECK(rules != nullptr ? drop_omitted(root, lower_root, *rules, rules->at_root()) : ok());
  DSEC_CHECK(drop_idle_marks(root, lower_root));

  DSEC_TRY(writer, begin_layer(scratch));
  for (const StoredTree& tree : trees) {
    DSEC_CHECK(copy_shown_files(tree, writer, meter));
    tree.reader->drop_cache();
  }
  return finish_layer(scratch, writer, root, meter);
}

}  // namespace dsec::image
