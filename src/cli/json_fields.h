// Reading a server's JSON, where any field may be missing or new, and writing a request's.
#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <vector>

#include "base/result.h"

namespace dsec::cli {

namespace json = boost::json;

Result<json::object> parse_object(std::string_view text);
std::string to_text(const json::value& value);

// A field that is absent or of another type reads as empty.
std::string text_at(const json::object& object, std::string_view name);
std::optional<int64_t> number_at(const json::object& object, std::string_view name);
std::optional<double> real_at(const json::object& object, std::string_view name);
uint64_t size_at(const json::object& object, std::string_view name);
bool flag_at(const json::object& object, std::string_view name);
const json::object& object_at(const json::object& object, std::string_view name);
const json::array& array_at(const json::object& object, std::string_view name);

// The items of an array that have that type.
std::vector<json::object> objects_at(const json::object& object, std::string_view name);
std::vector<std::string> texts_at(const json::object& object, std::string_view name);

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
