#include "network/formats/mask.h"

#include <algorithm>
#include <utility>

namespace dsec::network {

void Mask::add(std::string_view header_value) {
  constexpr size_t kLongWord = 16;
  constexpr std::string_view kSeparators = " ;,=\"";
  const size_t first_end = header_value.find_first_of(kSeparators);
  const bool has_scheme = first_end != std::string_view::npos && header_value[first_end] == ' ' &&
                          header_value.size() - first_end > kShortest;
  const std::string_view token = header_value.substr(has_scheme ? first_end + 1 : 0);
  if (!token.empty()) {
    secrets_.emplace_back(token);
  }
  for (size_t at = 0, end = 0; at < token.size(); at = end + 1) {
    end = std::min(token.find_first_of(kSeparators, at), token.size());
    if (end - at >= kLongWord && end - at < token.size()) {
      secrets_.emplace_back(token.substr(at, end - at));
    }
  }
}

void Mask::apply(std::string& whole) const {
  for (const std::string& secret : secrets_) {
    for (size_t at = whole.find(secret); at != std::string::npos;
         at = whole.find(secret, at + secret.size())) {
      whole.replace(at, secret.size(), secret.size(), '*');
    }
  }
}

std::string Mask::pass(std::string_view piece) {
  std::string text = std::exchange(held_, {}).append(piece);
  apply(text);
  size_t doubtful = 0;
  for (const std::string& secret : secrets_) {
    doubtful = std::max(doubtful, secret.size() - 1);
  }
  doubtful = std::min(doubtful, text.size() - (text.rfind('\n') + 1));
  if (!piece.empty()) {
    held_ = text.substr(text.size() - doubtful);
    text.resize(text.size() - doubtful);
  }
  return text;
}

}  // namespace dsec::network
