#include "http/request_id.h"

#include <algorithm>
#include <cctype>
#include <random>

#include "base/crypto.h"
#include "base/text.h"

namespace dsec::http {

std::string request_id_for(std::string_view offered) {
  constexpr size_t kLongest = 128;
  const auto is_allowed = [](char letter) {
    return std::isalnum(static_cast<uint8_t>(letter)) != 0 ||
           std::string_view("-_.:").find(letter) != std::string_view::npos;
  };
  if (!offered.empty() && offered.size() <= kLongest && std::ranges::all_of(offered, is_allowed)) {
    return std::string(offered);
  }
  // An id is no secret, so it is not worth a system call.
  thread_local std::mt19937_64 random(hash64(random_hex(16)));
  const uint64_t bits[] = {random(), random()};
  return to_hex({reinterpret_cast<const char*>(bits), sizeof bits});
}

}  // namespace dsec::http
