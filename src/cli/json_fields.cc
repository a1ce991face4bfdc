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

std::string text_at(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

std::optional<int64_t> number_at(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  if (value == nullptr || !value->is_int64()) {
    return std::nullopt;
  }
  return value->get_int64();
}

std::optional<double> real_at(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  if (value == nullptr || !value->is_number()) {
    return std::nullopt;
  }
  return value->to_number<double>();
}

uint64_t size_at(const json::object& object, std::string_view name) {
  return static_cast<uint64_t>(std::max<int64_t>(number_at(object, name).value_or(0), 0));
}

bool flag_at(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_bool() && value->get_bool();
}

const json::object& object_at(const json::object& object, std::string_view name) {
  static const json::object empty;
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_object() ? value->get_object() : empty;
}

const json::array& array_at(const json::object& object, std::string_view name) {
  static const json::array empty;
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_array() ? value->get_array() : empty;
}

std::vector<json::object> objects_at(const json::object& object, std::string_view name) {
  std::vector<json::object> objects;
  for (const json::value& item : array_at(object, name)) {
    if (item.is_object()) {
      objects.push_back(item.get_object());
    }
  }
  return objects;
}

std::vector<std::string> texts_at(const json::object& object, std::string_view name) {
  std::vector<std::string> texts;
  for (const json::value& item : array_at(object, name)) {
    if (item.is_string()) {
      texts.emplace_back(item.get_string());
    }
  }
  return texts;
}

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
