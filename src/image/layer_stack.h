// Looks paths up in a stack of finished layers as overlayfs would, reading only what lies on the
// way.
#pragma once

#include "image/erofs_reader.h"

namespace dsec::image {

// What one layer has at a path.
struct StackPart {
  size_t layer;  // Counted from the lowest.
  StoredInode stored;
};

struct StackPlace {
  // The topmost first: none if the path is absent, and several only where folders merge.
  std::vector<StackPart> parts;
  // The file or link that the lowest of those folders replaces.
  std::optional<Inode> replaced;

  bool exists() const { return !parts.empty(); }
  bool is_folder() const { return exists() && S_ISDIR(inode().mode); }
  const Inode& inode() const { return parts.front().stored.inode; }
};

class LayerStack {
 public:
  // The lowest first. None is opened before root().
  LayerStack(std::vector<Layer> layers, const OpenLayer& open);

  // Of the lowest `count` layers, or of all.
  Result<StackPlace> root(size_t count = SIZE_MAX);
  ErofsReader& reader_for(const StackPart& part) { return *readers_[part.layer]; }
  Result<StackPlace> child(const StackPlace& folder, std::string_view name);
  Result<std::vector<StoredName>> list(const StackPart& folder);
  Result<std::vector<uint32_t>> chunks_of(const StackPart& file) {
    return readers_[file.layer]->chunks_of(file.stored);
  }

 private:
  std::vector<Layer> layers_;
  const OpenLayer& open_;
  std::vector<std::unique_ptr<ErofsReader>> readers_;
};

// A path in a stack, looked up only if someone asks about it or about what is under it.
class LazyPlace {
 public:
  // Nothing is there.
  LazyPlace() : place_(StackPlace{}) {}
  // The root.
  explicit LazyPlace(LayerStack& stack) : stack_(&stack) {}
  // Both must outlive this.
  LazyPlace(LazyPlace& parent, std::string_view name)
      : stack_(parent.stack_), parent_(&parent), name_(name) {}

  Result<const StackPlace*> get();

 private:
  Result<StackPlace> look_up();

  LayerStack* stack_ = nullptr;
  LazyPlace* parent_ = nullptr;
  std::string_view name_;
  std::optional<StackPlace> place_;
};

}  // namespace dsec::image
