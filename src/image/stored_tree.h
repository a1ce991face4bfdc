// Loads the whole tree of a finished layer into memory.
#pragma once

#include "image/erofs_reader.h"
#include "image/erofs_writer.h"
#include "image/meter.h"

namespace dsec::image {

struct StoredTree {
  std::unique_ptr<ErofsReader> reader;
  Node root;
  // Each regular file once, in the order in which their data lies.
  std::vector<std::shared_ptr<Inode>> files;

  // The file must outlive its content.
  StoredContent content_of(const Inode& file, Meter& meter) const;
};

Result<StoredTree> load_tree(const Layer& layer, const OpenLayer& open, Budget& budget,
                             Meter& meter);

}  // namespace dsec::image
