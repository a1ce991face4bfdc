// An image with the layers that a create stacked on it, as one node has it.
#pragma once

#include "cache/client.h"
#include "image/compose.h"
#include "image/holds.h"

namespace dsec {

struct Stack {
  std::string id;
  Image image;                   // With all the layers.
  std::optional<Layer> folders;  // See make_folder_layer. Its file is the node's.
  image::Hold hold;
  std::shared_ptr<cache::Client> cache;  // Null if the layers are the node's own.
  bool abandoned = false;                // It was found broken.
  // Of the sandboxes that it was forked from, the lowest first. Their files are the node's, and
  // they have taken `folders` in.
  std::vector<Layer> changes;
  bool has_machine = false;  // In place of changes, its folder has a saved VM.

  // Its mounts are dead, and cannot be mended.
  bool is_broken() const { return cache && !cache->alive(); }

  std::string mount_of(const Layer& layer) const;
  std::vector<std::string> image_mounts() const;  // The lowest first.
  std::vector<std::string> change_mounts() const;
  std::vector<std::string> mounts() const;
};

using StackPtr = std::shared_ptr<Stack>;

// The layers of the first, then those of the others. What an image shares at its bottom with
// the stack so far is not repeated, or it would hide what lies between.
Result<std::vector<image::StackedLayer>> compose(const std::vector<ImagePtr>& images);

// What the next server needs to know of it.
std::string encode_stack(const Stack& stack);

struct StoredStack {
  Image image;
  std::optional<Layer> folders;
  std::string hold_key;
  std::string cache_instance;
  std::vector<Layer> changes;
  bool has_machine = false;
};

Result<StoredStack> decode_stack(std::string_view bytes);

}  // namespace dsec
