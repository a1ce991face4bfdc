#include "cluster/json_reading.h"

namespace dsec::cluster {

int64_t number_in(const json::object& object, std::string_view name) {
  const auto number = number_at(object, name);
  return number ? *number : parse_number<int64_t>(text_at(object, name)).value_or(0);
}

Error error_in(const http::Reply& reply) {
  const json::object body = object_in(reply.body);
  const json::object& error = object_at(body, "error");
  const auto code = code_named(text_at(error, "code"));
  if (!code) {
    return {Code::node_unavailable, cat("a node answered with status ", reply.status),
            Executed::unknown};
  }
  return {*code, text_at(error, "message"),
          text_at(error, "executed") == "no" ? Executed::no : Executed::unknown};
}

}  // namespace dsec::cluster
