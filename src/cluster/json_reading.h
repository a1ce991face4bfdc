// Reading JSON from etcd and from peers, where a field that is zero or empty may be left out.
#pragma once

#include <boost/json/value.hpp>

#include "http/link.h"

namespace dsec::cluster {

namespace json = boost::json;

// Empty if it is no JSON object.
json::object object_in(std::string_view text);

std::string text_in(const json::object& object, std::string_view name);
// etcd writes a number of 64 bits as text.
int64_t number_in(const json::object& object, std::string_view name);
const json::object& part_of(const json::object& object, std::string_view name);
const json::array& items_in(const json::object& object, std::string_view name);

// Of a node's answer that is no success.
Error error_in(const http::Reply& reply);

}  // namespace dsec::cluster
