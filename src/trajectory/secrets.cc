#include "trajectory/secrets.h"

#include <algorithm>
#include <cstring>

#include "agent/protocol/wire.h"

namespace dsec::trajectory {

std::vector<uint64_t> mask(std::string& bytes, std::string_view secret) {
  // A shorter one, such as "EMPTY", is no secret, and masking it would spoil ordinary text.
  constexpr size_t kShortest = 8;
  std::vector<uint64_t> places;
  char* const end = bytes.data() + bytes.size();
  for (char* at = bytes.data(); secret.size() >= kShortest; at += secret.size()) {
    at =
        static_cast<char*>(memmem(at, static_cast<size_t>(end - at), secret.data(), secret.size()));
    if (at == nullptr) {
      break;
    }
    std::fill_n(at, secret.size(), '*');
    if (places.size() < wire::kLongestList) {
      places.push_back(static_cast<uint64_t>(at - bytes.data()));
    }
  }
  return places;
}

void unmask(std::span<char> bytes, uint64_t offset, std::string_view secret,
            const std::vector<uint64_t>& places) {
  for (const uint64_t place : places) {
    const uint64_t end = std::min(place + secret.size(), offset + bytes.size());
    for (uint64_t at = std::max(place, offset); at < end; ++at) {
      bytes[at - offset] = secret[at - place];
    }
  }
}

}  // namespace dsec::trajectory
