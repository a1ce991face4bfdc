// The start of a file that tells memory_library.cc what to map in that file's place.
#pragma once

#include <cstdint>

namespace dsec::vm {

constexpr uint64_t kPlanMagic = 0x6e616c7063657364;

// Its pieces follow it. Where none lies, the memory is zeros.
struct PlanHead {
  uint64_t magic = kPlanMagic;
  uint64_t pieces = 0;
  uint64_t address = 0;  // The library fills this in.
};

struct PlanPiece {
  int32_t descriptor = -1;
  uint32_t copied = 0;  // Otherwise it is mapped, copy-on-write.
  uint64_t file_offset = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

}  // namespace dsec::vm
