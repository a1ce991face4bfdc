#include "store/keys.h"

#include <algorithm>

namespace dsec::store {
namespace {

bool is_key_character(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         (character >= '0' && character <= '9') || character == '.' || character == '_' ||
         character == '-';
}

}  // namespace

bool is_key_part(std::string_view part) {
  return !part.empty() && part != "." && part != ".." &&
         std::ranges::all_of(part, is_key_character);
}

Result<> check_key(std::string_view key) {
  const auto parts = split(key, '/');
  if (key.empty() || !std::ranges::all_of(parts, is_key_part) || parts.front() == kDraftFolder) {
    return fail(Code::internal, quote(key), " is not a key of a store");
  }
  return {};
}

Result<> check_prefix(std::string_view prefix) {
  const auto [folder, stem] = split_key(prefix);
  const bool has_folder = prefix.size() > stem.size();
  if (!std::ranges::all_of(stem, is_key_character) ||
      (has_folder && (folder.empty() || !std::ranges::all_of(split(folder, '/'), is_key_part)))) {
    return fail(Code::internal, quote(prefix), " is not the start of a key of a store");
  }
  return {};
}

KeyParts split_key(std::string_view key) {
  const size_t slash = key.rfind('/');
  if (slash == std::string_view::npos) {
    return {"", std::string(key)};
  }
  return {std::string(key.substr(0, slash)), std::string(key.substr(slash + 1))};
}

}  // namespace dsec::store
