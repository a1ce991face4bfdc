// Reading the JSON of another process, where any field may be missing or new.
#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <vector>

namespace dsec {

namespace json = boost::json;

// Empty if it is no JSON object.
json::object object_in(std::string_view text);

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

}  // namespace dsec
