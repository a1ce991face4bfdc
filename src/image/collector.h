// Removes from a store the layers that no name has and no node holds.
#pragma once

#include "image/holds.h"
#include "image/meter.h"
#include "image/names.h"

namespace dsec::image {

struct Holder {
  std::string node_id;
  std::string node_name;
  uint64_t layers = 0;  // That no name has.
  bool is_this_node = false;
};

struct Collected {
  uint64_t removed_layers = 0;
  uint64_t freed_bytes = 0;
  std::vector<Holder> holders;
};

// Safe beside imports, creates and other collectors, on any node. It removes nothing unless it
// can read every name and hold.
Result<Collected> collect_garbage(ObjectStore& store, Names& names, Holds& holds, bool dry_run,
                                  Meter& meter);

}  // namespace dsec::image
