// Encodes a layer's tree as EROFS inodes, folders and xattrs, all in one run of blocks.
#pragma once

#include "image/erofs_format.h"
#include "image/layer_tree.h"

namespace dsec::image {

struct Metadata {
  std::string blocks;
  erofs::Superblock superblock;  // All but the UUID.
};

// `first_block` is where in the layer's file the blocks will be.
Metadata encode_metadata(const Node& root, uint32_t first_block);

}  // namespace dsec::image
