// How bytes, times, fractions and lists are written in answers.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

// Text for JSON, whatever the bytes.
json::value text(std::string_view bytes);
json::value timestamp(int64_t unix_ms);
json::value thousandths(uint64_t count);
json::value list_of(const std::vector<std::string>& texts);
// From NAME=VALUE.
json::value pairs_of(const std::vector<std::string>& entries);

}  // namespace dsec::api::v1
