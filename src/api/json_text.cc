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
  static constexpr size_t max_object_size = SIZE_MAX;
  static constexpr size_t max_array_size = SIZE_MAX;
  static constexpr size_t max_key_size = SIZE_MAX;
  static constexpr size_t max_string_size = SIZE_MAX;

  static constexpr auto mark = [](const auto&...) { return true; };
  static constexpr auto on_document_begin = mark, on_document_end = mark;
  static constexpr auto on_object_begin = mark, on_object_end = mark;
  static constexpr auto on_array_begin = mark, on_array_end = mark;
  static constexpr auto on_bool = mark, on_null = mark;

  static constexpr auto text = [](json::string_view, const auto&...) { return true; };
  static constexpr auto on_key_part = text, on_key = text;
  static constexpr auto on_string_part = text, on_string = text;
  static constexpr auto on_comment_part = text, on_comment = text;
  static constexpr auto on_number_part = text;

  static constexpr auto number = [](auto, json::string_view, json::error_code&) { return true; };
  static constexpr auto on_double = number, on_int64 = number, on_uint64 = number;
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
