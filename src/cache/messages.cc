#include "cache/messages.h"

#include "image/reference.h"

namespace dsec::cache {

// The top bit keeps it from the root's number, and gives every name the same length.
LayerId id_of(std::string_view digest) {
  const auto start = parse_number<uint64_t>(image::hex_of(digest).substr(0, 16), 16);
  return start.value_or(0) | uint64_t{1} << 63;
}

std::string file_name_of(LayerId id) {
  std::string name(16, '0');
  std::to_chars(name.data(), name.data() + name.size(), id, 16);
  return name;
}

}  // namespace dsec::cache
