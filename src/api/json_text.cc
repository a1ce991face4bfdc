#include "api/json_text.h"

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/serialize.hpp>

#include "base/text.h"

namespace dsec::api {
namespace {

namespace json = boost::json;

// Builds nothing, so a text of any size takes no memory.
struct Checker {
  // NOLINTBEGIN(readability-identifier-naming): Boost names them.
  static constexpr size_t max_object_size = SIZE_MAX;
  static constexpr size_t max_array_size = SIZE_MAX;
  static constexpr size_t max_key_size = SIZE_MAX;
  static constexpr size_t max_string_size = SIZE_MAX;
  // NOLINTEND(readability-identifier-naming)

  static constexpr auto accept = [](const auto&...) { return true; };
  static constexpr auto on_document_begin = accept, on_document_end = accept;
  static constexpr auto on_object_begin = accept, on_object_end = accept;
  static constexpr auto on_array_begin = accept, on_array_end = accept;
  static constexpr auto on_key_part = accept, on_key = accept;
  static constexpr auto on_string_part = accept, on_string = accept;
  static constexpr auto on_number_part = accept, on_double = accept;
  static constexpr auto on_int64 = accept, on_uint64 = accept;
  static constexpr auto on_bool = accept, on_null = accept;
  static constexpr auto on_comment_part = accept, on_comment = accept;
};

}  // namespace

bool is_json(std::string_view text) {
  json::parse_options options;
  options.max_depth = kDeepestJsonText;
  json::basic_parser<Checker> parser(options);
  json::error_code error;
  return parser.write_some(false, text.data(), text.size(), error) == text.size() && !error;
}

bool is_json_object(std::string_view text) { return trim(text).starts_with('{') && is_json(text); }

std::string embedded(std::string_view text) {
  if (!is_json(text)) {
    return json::serialize(json::string_view(to_utf8(text)));
  }
  std::string line(text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return line;
}

}  // namespace dsec::api
