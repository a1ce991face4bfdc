// What an import accepts, so that a hostile image cannot exhaust the server's memory or stack.
#pragma once

#include "base/units.h"

namespace dsec::image {

constexpr size_t kMaxLayers = 128;
constexpr size_t kMaxDepth = 256;
constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxPathBytes = 4095;
constexpr size_t kMaxLinkHops = 40;
constexpr size_t kMaxXattrBytes = 64 * kKiB;  // Of one file.
constexpr size_t kMaxDocumentBytes = 4 * kMiB;
constexpr size_t kMaxArchiveMembers = 100'000;
constexpr size_t kMaxImageNameBytes = 512;
constexpr uint64_t kMaxFileBytes = 1024 * kGiB;

// What the layers of one image may still add to the tree that an import holds in memory.
struct Budget {
  uint64_t entries = 4'000'000;
  uint64_t bytes = 512 * kMiB;  // Names, link targets, xattrs and maps of holes.
};

}  // namespace dsec::image
