// The OpenAPI document, made from the routes' own descriptions.
#pragma once

#include <boost/json/object.hpp>

namespace dsec::api::v1 {

const boost::json::object& openapi_document();

}  // namespace dsec::api::v1
