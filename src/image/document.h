// Lenient reading of JSON documents: what is missing, or of another type, reads as empty.
#pragma once

#include <boost/json/value.hpp>

#include "base/result.h"

namespace dsec::image {

using Json = boost::json::value;

// `what` names the document in errors.
Result<Json> parse_document(std::string_view text, std::string_view what);

const Json& member(const Json& object, std::string_view key);
std::string text_of(const Json& value);
std::optional<int64_t> number_of(const Json& value);
std::span<const Json> items_of(const Json& value);
std::vector<std::string> texts_of(const Json& value);

}  // namespace dsec::image
