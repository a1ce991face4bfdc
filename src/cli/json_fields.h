// A server's answers and errors as JSON, and the fields of a request.
#pragma once

#include "base/result.h"
#include "http/json_fields.h"

namespace dsec::cli {

Result<json::object> parse_object(std::string_view text);
std::string to_text(const json::value& value);

// The "error" of an answer or of an event.
Error error_in(const json::object& object);

template <class Value>
void set_if_given(json::object& object, std::string_view name, const std::optional<Value>& value) {
  if (value) {
    object[name] = *value;
  }
}

// An object of strings, from the NAME=VALUE arguments of `flag`.
Result<json::object> parse_pairs(const std::vector<std::string>& pairs, std::string_view flag);

// The same for --env, where a bare NAME takes this process's value, if it has one.
Result<json::object> parse_env(const std::vector<std::string>& pairs,
                               std::string_view flag = "--env");

}  // namespace dsec::cli
