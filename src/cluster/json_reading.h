// Reading JSON from etcd and from peers, where a field that is zero or empty may be left out.
#pragma once

#include "http/json_fields.h"
#include "http/link.h"

namespace dsec::cluster {

// etcd writes a number of 64 bits as text.
int64_t number_in(const json::object& object, std::string_view name);

// Of a node's answer that is no success.
Error error_in(const http::Reply& reply);

}  // namespace dsec::cluster
