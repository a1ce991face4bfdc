#include "image/stored_tree.h"

#include <algorithm>
#include <unordered_map>

#include "image/erofs_format.h"

namespace dsec::image {
namespace {

uint32_t first_stored_block(const Placement& placement) {
  for (const uint32_t block : placement.chunks) {
    if (block != erofs::kHole) {
      return block;
    }
  }
  return placement.first_block;
}

class TreeLoader {
 public:
  TreeLoader(ErofsReader& reader, Budget& budget, Meter& meter)
      : reader_(reader), budget_(budget), meter_(meter) {}

  Result<> load_children(const StoredInode& stored, Node& folder, size_t depth) {
    DSEC_CHECK(meter_.advance(0));
    DSEC_TRY(names, reader_.list(stored));
    if (depth >= kMaxDepth && !names.empty()) {
      return damaged_layer("its folders nest too deep");
    }
    for (StoredName& entry : names) {
      DSEC_CHECK(spend(budget_, 1, entry.name.size()));
      DSEC_TRY(child, load(entry.number, depth + 1));
      folder.children.emplace_hint(folder.children.end(), std::move(entry.name), std::move(child));
    }
    return {};
  }

  std::vector<std::shared_ptr<Inode>> files_in_order() {
    std::ranges::stable_sort(files_, {}, &File::first_block);
    std::vector<std::shared_ptr<Inode>> inodes(files_.size());
    std::ranges::transform(files_, inodes.begin(), &File::inode);
    return inodes;
  }

 private:
  struct File {
    uint32_t first_block;
    std::shared_ptr<Inode> inode;
  };

  Result<std::unique_ptr<Node>> load(uint64_t number, size_t depth) {
    if (const auto seen = inodes_.find(number); seen != inodes_.end()) {
      if (S_ISDIR(seen->second->mode)) {
        return damaged_layer("a folder has two names");
      }
      return std::make_unique<Node>(Node{seen->second});
    }
    DSEC_TRY(stored, reader_.inode(number));
    const auto inode = std::make_shared<Inode>(stored.inode);
    inodes_.emplace(number, inode);
    if (S_ISREG(inode->mode)) {
      DSEC_TRY(chunks, reader_.chunks_of(stored));
      inode->placement.chunks = std::move(chunks);
      files_.push_back({first_stored_block(inode->placement), inode});
    }
    DSEC_CHECK(spend(budget_, 0, cost_in_memory(*inode)));
    auto node = std::make_unique<Node>(Node{inode, {}, stored.opaque});
    if (node->is_folder()) {
      DSEC_CHECK(load_children(stored, *node, depth));
    }
    return node;
  }

  ErofsReader& reader_;
  Budget& budget_;
  Meter& meter_;
  std::unordered_map<uint64_t, std::shared_ptr<const Inode>> inodes_;
  std::vector<File> files_;
};

}  // namespace

StoredContent StoredTree::content_of(const Inode& file, Meter& meter) const {
  const auto read = [this, &meter](uint64_t offset, uint64_t size) -> Result<std::string> {
    DSEC_CHECK(meter.advance(size));
    return reader->read_data(offset, size);
  };
  return {read, file};
}

Result<StoredTree> load_tree(const Layer& layer, const OpenLayer& open, Budget& budget,
                             Meter& meter) {
  DSEC_TRY(reader, ErofsReader::open(layer, open, ErofsReader::Need::all));
  DSEC_TRY(stored, reader->root());
  Node root{std::make_shared<const Inode>(stored.inode)};
  TreeLoader loader(*reader, budget, meter);
  DSEC_CHECK(loader.load_children(stored, root, 0));
  return StoredTree{std::move(reader), std::move(root), loader.files_in_order()};
}

}  // namespace dsec::image
