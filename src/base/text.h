// Building, splitting and checking text, without iostreams, so that the static agent stays small.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dsec {

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, char part) { text += part; }
void append(std::string& text, double number);

template <std::integral Number>
void append(std::string& text, Number number) {
  text += std::to_string(number);
}

// Joins strings, characters and numbers.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// Someone else's text, fit for a message: in quotes, control characters escaped, cut if long.
std::string quote(std::string_view text);

// Empty pieces are kept.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
// Of ASCII letters alone.
std::string lower_case(std::string_view text);

// Whether `words`, with spaces between them, has it.
bool is_among(std::string_view word, std::string_view words);

// Up to 8 bytes as a number, the first of them highest.
uint64_t big_endian(std::string_view bytes);

// The whole text as a number, or nothing.
template <std::integral Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, base);
  if (error != std::errc{} || stop != end) {
    return std::nullopt;
  }
  return number;
}

bool is_utf8(std::string_view bytes);

// The bytes as UTF-8, with U+FFFD in place of each part that is not.
std::string to_utf8(std::string_view bytes);

std::string to_hex(std::string_view bytes);

}  // namespace dsec
