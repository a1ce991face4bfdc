#include "http/fields.h"

#include <algorithm>

namespace dsec::http {
namespace {

int to_lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }
bool fits_name(unsigned char letter) { return letter > ' ' && letter < 0x7f && letter != ':'; }
bool fits_value(unsigned char letter) {
  return letter == '\t' || (letter >= ' ' && letter != 0x7f);
}

}  // namespace

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right, {}, to_lower, to_lower);
}

std::string_view find_header(const Fields& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) {
      return value;
    }
  }
  return {};
}

Result<> append_header(std::string& head, std::string_view name, std::string_view value) {
  if (name.empty() || !std::ranges::all_of(name, fits_name) ||
      !std::ranges::all_of(value, fits_value)) {
    return fail(Code::internal, "the header ", quote(name), " has a character that HTTP forbids");
  }
  head.append(name).append(": ").append(value).append("\r\n");
  return {};
}

}  // namespace dsec::http
