#include "node/stack.h"

#include <algorithm>

#include "image/bounds.h"

namespace dsec {
namespace {

struct StackRecord {
  uint32_t format = 1;
  std::string manifest;
  std::string hold_key;
  std::string cache_instance;
  cache::LayerName folders;
  std::vector<cache::LayerName> changes;
  bool has_machine = false;
  DSEC_WIRE(format, manifest, hold_key, cache_instance, folders, changes, has_machine)
};

}  // namespace

std::string Stack::mount_of(const Layer& layer) const {
  return cache ? cat(layer.digest, '.', cache->instance()) : layer.digest;
}

std::vector<std::string> Stack::image_mounts() const {
  std::vector<std::string> names;
  names.reserve(image.layers.size() + 1);
  for (const Layer& layer : image.layers) {
    names.push_back(mount_of(layer));
  }
  if (folders) {
    names.push_back(folders->digest);
  }
  return names;
}

std::vector<std::string> Stack::change_mounts() const {
  std::vector<std::string> names(changes.size());
  std::ranges::transform(changes, names.begin(), &Layer::digest);
  return names;
}

std::vector<std::string> Stack::mounts() const {
  std::vector<std::string> names = image_mounts();
  std::ranges::move(change_mounts(), std::back_inserter(names));
  return names;
}

Result<std::vector<image::StackedLayer>> compose(const std::vector<ImagePtr>& images) {
  std::vector<image::StackedLayer> stack;
  for (const ImagePtr& image : images) {
    size_t shared = 0;
    while (!image->loose && shared < std::min(stack.size(), image->layers.size()) &&
           stack[shared].layer.digest == image->layers[shared].digest) {
      ++shared;
    }
    for (const Layer& layer : std::span(image->layers).subspan(shared)) {
      stack.push_back({layer, image->loose ? image->name : ""});
    }
  }
  if (stack.size() > image::kMaxLayers) {
    return fail(Code::too_large, "the image and its layers come to ", stack.size(),
                " layers, and the limit is ", image::kMaxLayers);
  }
  return stack;
}

std::string encode_stack(const Stack& stack) {
  const Layer folders = stack.folders.value_or(Layer());
  StackRecord record{
      .manifest = image::encode_manifest(stack.image),
      .hold_key = *stack.hold,
      .cache_instance = stack.cache ? stack.cache->instance() : "",
      .folders = {folders.digest, folders.size_bytes, folders.index_digest},
      .has_machine = stack.has_machine,
  };
  for (const Layer& layer : stack.changes) {
    record.changes.push_back({layer.digest, layer.size_bytes, layer.index_digest});
  }
  return wire::encode_fields(record);
}

Result<StoredStack> decode_stack(std::string_view bytes) {
  StackRecord record;
  if (!wire::decode_fields(bytes, record)) {
    return fail(Code::internal, "it is damaged");
  }
  if (record.format != StackRecord().format) {
    return fail(Code::unsupported, "a sandbox's layers were set up by a newer dsec; upgrade dsec");
  }
  DSEC_TRY(image, image::decode_manifest(record.manifest));
  StoredStack stack{std::move(image), std::nullopt, record.hold_key, record.cache_instance};
  stack.has_machine = record.has_machine;
  if (const cache::LayerName& folders = record.folders; !folders.digest.empty()) {
    stack.folders = {folders.digest, folders.size_bytes, folders.index_digest};
  }
  for (const cache::LayerName& layer : record.changes) {
    stack.changes.push_back({layer.digest, layer.size_bytes, layer.index_digest});
  }
  return stack;
}

}  // namespace dsec
