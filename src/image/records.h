// The store's JSON records. Each carries a format number and a checksum.
#pragma once

#include "image/image.h"

namespace dsec::image {

// Holds the layers, env, workdir and user.
std::string encode_manifest(const Image& image);
Result<Image> decode_manifest(std::string_view text);
std::string digest_of(const Image& image);

// Every image that one name has had, the current one last. Empty once the name is removed.
using History = std::vector<ImagePtr>;

std::string encode_history(std::string_view name, const History& history);
Result<History> decode_history(std::string_view text);

// A hold, or a sweep: see holds.h.
struct LayerList {
  std::string node_name;
  std::vector<std::string> digests;
};

std::string encode_layer_list(const LayerList& list);
Result<LayerList> decode_layer_list(std::string_view text);

// What makes a folder or a bucket a store, and tells it from any other.
constexpr std::string_view kStoreIdKey = "dsec-store";
std::string encode_store_id(std::string_view id);
Result<std::string> decode_store_id(std::string_view text);

}  // namespace dsec::image
