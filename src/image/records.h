// The store's two kinds of JSON file: an image's manifest, and what a name has stood for.
#pragma once

#include "image/image_store.h"

namespace dsec::image {

// Holds the layers, env, workdir and user. Its hash is the image's digest.
std::string encode_manifest(const Image& image);
Result<Image> decode_manifest(std::string_view text);

// Every image that one name has had, the current one last.
using History = std::vector<std::shared_ptr<const Image>>;

// Holds the name, and each image's digest, source and time.
std::string encode_history(const History& history);
Result<std::vector<Image>> decode_history(std::string_view text);

}  // namespace dsec::image
