// How often the kernel has each layer's file open, in memory that outlasts a worker.
#pragma once

#include <array>

#include "cache/messages.h"

namespace dsec::cache {

// All zeros is empty. One thread at a time.
struct OpenCounts {
  struct Slot {
    LayerId layer;  // Zero from here on: never used.
    uint64_t count;
  };

  // More than a mount namespace can hold by default.
  std::array<Slot, 128 * 1024> slots;

  void set(LayerId layer, uint64_t count) {
    Slot* vacant = nullptr;
    for (Slot& slot : slots) {
      if (slot.layer == layer) {
        vacant = &slot;
        break;
      }
      vacant = vacant == nullptr && slot.count == 0 ? &slot : vacant;
      if (slot.layer == 0) {
        break;
      }
    }
    if (vacant != nullptr) {
      *vacant = {layer, count};
    }
  }
};

}  // namespace dsec::cache
