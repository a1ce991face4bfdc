#include "image/layer_stack.h"

namespace dsec::image {

LayerStack::LayerStack(std::vector<Layer> layers, const OpenLayer& open)
    : layers_(std::move(layers)), open_(open), readers_(layers_.size()) {}

Result<StackPlace> LayerStack::root(size_t count) {
  StackPlace place;
  for (size_t layer = std::min(count, layers_.size()); layer-- > 0;) {
    if (!readers_[layer]) {
      DSEC_TRY(reader, ErofsReader::open(layers_[layer], open_, ErofsReader::Need::little));
      readers_[layer] = std::move(reader);
    }
    DSEC_TRY(stored, readers_[layer]->root());
    place.parts.push_back({layer, std::move(stored)});
  }
  return place;
}

Result<StackPlace> LayerStack::child(const StackPlace& folder, std::string_view name) {
  StackPlace place;
  if (!folder.is_folder()) {
    return place;
  }
  for (const StackPart& part : folder.parts) {
    DSEC_TRY(found, readers_[part.layer]->find(part.stored, name));
    if (!found) {
      continue;
    }
    const uint32_t mode = found->inode.mode;
    if (S_ISCHR(mode)) {
      break;  // A whiteout.
    }
    if (place.exists() && !S_ISDIR(mode)) {
      place.replaced = std::move(found->inode);
      break;
    }
    const bool merges = S_ISDIR(mode) && !found->opaque;
    place.parts.push_back({part.layer, std::move(*found)});
    if (!merges) {
      break;
    }
  }
  return place;
}

Result<std::vector<StoredName>> LayerStack::list(const StackPart& folder) {
  return readers_[folder.layer]->list(folder.stored);
}

Result<StackPlace> LazyPlace::look_up() {
  if (stack_ == nullptr) {
    return StackPlace{};
  }
  if (parent_ == nullptr) {
    return stack_->root();
  }
  DSEC_TRY(folder, parent_->get());
  return stack_->child(*folder, name_);
}

Result<const StackPlace*> LazyPlace::get() {
  if (!place_) {
    DSEC_TRY(place, look_up());
    place_ = std::move(place);
  }
  return &*place_;
}

}  // namespace dsec::image
