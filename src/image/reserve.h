// Room that is set aside in a store, since freeing a full one takes a few small writes.
#pragma once

#include <cerrno>

#include "store/object_store.h"

namespace dsec::image {

constexpr int kReservePieces = 8;

// Each is the number of pieces that it leaves to those that matter more.
enum class Claim : uint8_t { collection = 0, removal = 3, hold = 6 };

// Puts back what is missing, as far as there is room.
void fill_reserve(ObjectStore& store);

// False if the claim has none left.
bool give_up_piece(ObjectStore& store, Claim claim);

// Calls `write` again, with a piece given up, while it finds the store full.
template <class Write>
auto with_reserve(ObjectStore& store, Claim claim, const Write& write) {
  auto written = write();
  for (int count = 0; count < kReservePieces; ++count) {
    if (written || written.error().os_error != ENOSPC || !give_up_piece(store, claim)) {
      break;
    }
    written = write();
  }
  return written;
}

}  // namespace dsec::image
