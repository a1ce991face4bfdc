#include "cli/json_fields.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cstdlib>

namespace dsec::cli {

Result<json::object> parse_object(std::string_view text) {
  json::error_code error;
  json::value value = json::parse(text, error);
  if (error || !value.is_object()) {
    return fail(Code::internal, "expected a JSON object from the server, but got ", quote(text));
  }
  return std::move(value.get_object());
}

std::string to_text(const json::value& value) { return json::serialize(value); }

Error error_in(const json::object& object) {
  const json::object& error = object_at(object, "error");
  return {code_named(text_at(error, "code")).value_or(Code::internal), text_at(error, "message")};
}

Result<json::object> parse_pairs(const std::vector<std::string>& pairs, std::string_view flag) {
  json::object object;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return fail(Code::invalid_request, flag, " takes NAME=VALUE, not ", quote(pair));
    }
    object[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return object;
}

Result<json::object> parse_env(const std::vector<std::string>& pairs, std::string_view flag) {
  std::vector<std::string> complete;
  for (const std::string& pair : pairs) {
    if (pair.find('=') != std::string::npos) {
      complete.push_back(pair);
    } else if (const char* value = std::getenv(pair.c_str())) {
      complete.push_back(cat(pair, '=', value));
    }
  }
  return parse_pairs(complete, flag);
}

}  // namespace dsec::cli
