// Removing and measuring folder trees that someone hostile made: any depth, no link followed.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"

namespace dsec {

// As `rm -rf`. Nobody may be changing the tree meanwhile.
Result<> remove_tree(int directory, const std::string& name);

// The disk space under a folder, with each file counted as at least kInodeCost bytes so that
// inodes are bounded too. The tree may be changing; what is moved meanwhile can be missed.
Result<uint64_t> measure_tree(int directory, const std::string& name);

constexpr uint64_t kInodeCost = 1024;

}  // namespace dsec
