// Applies OCI layers' entries to trees in memory, and gives each layer as overlayfs must see it.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "image/bounds.h"
#include "image/entry.h"

namespace dsec::image {

struct Node {
  std::shared_ptr<const Inode> inode;  // Shared by hard links.
  std::map<std::string, std::unique_ptr<Node>, std::less<>> children;
  bool opaque = false;

  bool is_folder() const { return S_ISDIR(inode->mode); }
  // An archive's own devices never enter the tree.
  bool is_whiteout() const { return S_ISCHR(inode->mode); }
};

// Null if there is none, or no folder.
Node* find_child(const Node* folder, std::string_view name);

std::shared_ptr<const Inode> new_whiteout();

uint64_t cost_in_memory(const Inode& inode);

// too_large once the budget is used up.
Result<> spend(Budget& budget, uint64_t entries, uint64_t bytes);

// How an OCI layer names a deletion, and marks a folder as opaque.
constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueMark = ".wh..wh..opq";

// In a plain root file system, a name that starts with ".wh." is a name like any other.
enum class Whiteouts { apply, plain_names };

class LayerTree {
 public:
  // Copies the bytes of a lower layer's file into the layer being built.
  using CopyUp = std::function<Result<Placement>(const Inode&)>;

  LayerTree(Budget budget, CopyUp copy_up);

  // Paths and links resolve inside the image, so nothing can name a file of the host.
  Result<> add(Entry entry, Whiteouts whiteouts);

  // The layer being built, once all its entries are in.
  const Node& seal();

  // Merges that layer into the lower ones, and starts another.
  void start_next_layer();

 private:
  using Path = std::vector<std::string_view>;

  // A path as this layer and the layers below have it. `lower` is null where they are hidden.
  struct Place {
    std::string_view name;
    Node* upper = nullptr;
    const Node* lower = nullptr;

    const Node* visible() const;
    Place child(std::string_view child_name) const;
  };
  using Trail = std::vector<Place>;  // From the root down.

  Result<Trail> resolve_parent(const Path& path);
  Result<Node*> make_parent(const Path& path);
  Result<> put(Node& folder, std::string_view name, std::shared_ptr<const Inode> inode);
  Result<> add_whiteout(const Path& path);
  Result<> add_hard_link(const Path& path, std::string_view original);

  Budget budget_;
  CopyUp copy_up_;
  Node lower_;
  Node upper_;
  std::set<std::string> skipped_;  // This layer's devices, whose hard links are skipped too.
};

}  // namespace dsec::image
