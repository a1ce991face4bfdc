#include "cluster/json_reading.h"

#include <boost/json/parse.hpp>

namespace dsec::cluster {

json::object object_in(std::string_view text) {
  json::error_code error;
  json::value value = json::parse(text, error);
  return value.is_object() ? std::move(value.get_object()) : json::object();
}

std::string text_in(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

int64_t number_in(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_int64()
             ? value->get_int64()
             : parse_number<int64_t>(text_in(object, name)).value_or(0);
}

const json::object& part_of(const json::object& object, std::string_view name) {
  static const json::object none;
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_object() ? value->get_object() : none;
}

const json::array& items_in(const json::object& object, std::string_view name) {
  static const json::array none;
  const json::value* value = object.if_contains(name);
  return value != nullptr && value->is_array() ? value->get_array() : none;
}

Error error_in(const http::Reply& reply) {
  const json::object body = object_in(reply.body);
  const json::object& error = part_of(body, "error");
  const auto code = code_named(text_in(error, "code"));
  if (!code) {
    return {Code::node_unavailable, cat("a node answered with status ", reply.status),
            Executed::unknown};
  }
  return {*code, text_in(error, "message"),
          text_in(error, "executed") == "no" ? Executed::no : Executed::unknown};
}

}  // namespace dsec::cluster
