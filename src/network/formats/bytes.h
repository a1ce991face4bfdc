// Big-endian numbers in untrusted bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace dsec::network {

// Past the end it gives zeros and empty text, and remembers that.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view bytes(size_t count) {
    cut_short_ = cut_short_ || count > rest_.size();
    const std::string_view taken = cut_short_ ? std::string_view() : rest_.substr(0, count);
    rest_.remove_prefix(cut_short_ ? rest_.size() : count);
    return taken;
  }

  uint32_t number(size_t size) {
    uint32_t value = 0;
    for (const char byte : bytes(size)) {
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  }

  uint8_t u8() { return static_cast<uint8_t>(number(1)); }
  uint16_t u16() { return static_cast<uint16_t>(number(2)); }
  uint32_t u32() { return number(4); }
  // Bytes behind a length of that size.
  std::string_view sized(size_t size) { return bytes(number(size)); }

  std::string_view rest() const { return rest_; }
  bool cut_short() const { return cut_short_; }

 private:
  std::string_view rest_;
  bool cut_short_ = false;
};

inline void store_number(char* place, size_t size, uint64_t value) {
  for (size_t index = 0; index < size; ++index) {
    place[index] = static_cast<char>(value >> (8 * (size - 1 - index)));
  }
}

inline void append_number(std::string& out, size_t size, uint64_t value) {
  out.resize(out.size() + size);
  store_number(&out[out.size() - size], size, value);
}

}  // namespace dsec::network
