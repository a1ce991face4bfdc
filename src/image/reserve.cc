#include "image/reserve.h"

#include <algorithm>
#include <random>

namespace dsec::image {
namespace {

const std::string kPrefix = "reserve/";

// Three of them make room for the longest sweep.
constexpr size_t kPieceBytes = 64 * kKiB;

// A file system may compress, or store equal blocks once.
std::string noise() {
  std::mt19937 generator(std::random_device{}());
  std::string bytes(kPieceBytes, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(generator()); });
  return bytes;
}

}  // namespace

void fill_reserve(ObjectStore& store) {
  const auto keys = store.list(kPrefix);
  for (int piece = 0; keys && piece < kReservePieces; ++piece) {
    const std::string key = cat(kPrefix, piece);
    if (!std::ranges::binary_search(*keys, key) && !store.put(key, noise())) {
      return;
    }
  }
}

bool give_up_piece(ObjectStore& store, Claim claim) {
  const auto keys = store.list(kPrefix);
  for (int piece = kReservePieces - 1; keys && piece >= static_cast<int>(claim); --piece) {
    if (const std::string key = cat(kPrefix, piece); std::ranges::binary_search(*keys, key)) {
      return store.remove(key).has_value();
    }
  }
  return false;
}

}  // namespace dsec::image
