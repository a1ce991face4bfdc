#include "image/document.h"

#include <boost/json/parse.hpp>

namespace dsec::image {

Result<Json> parse_document(std::string_view text, std::string_view what) {
  boost::json::error_code error;
  Json value = boost::json::parse(text, error);
  if (error) {
    return fail(Code::invalid_request, what, " is not valid JSON: ", error.message());
  }
  return value;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const Json* found = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return found != nullptr ? *found : absent;
}

std::string text_of(const Json& value) {
  return value.is_string() ? std::string(value.get_string()) : std::string();
}

std::optional<int64_t> number_of(const Json& value) {
  return value.is_int64() ? std::optional(value.get_int64()) : std::nullopt;
}

std::span<const Json> items_of(const Json& value) {
  if (!value.is_array()) {
    return {};
  }
  return {value.get_array().data(), value.get_array().size()};
}

std::vector<std::string> texts_of(const Json& value) {
  std::vector<std::string> texts;
  for (const Json& item : items_of(value)) {
    texts.push_back(text_of(item));
  }
  return texts;
}

}  // namespace dsec::image
