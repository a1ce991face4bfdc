// Names and values in order: a message's headers, or a query.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::http {

using Fields = std::vector<std::pair<std::string, std::string>>;

bool equal_ignoring_case(std::string_view left, std::string_view right);

// The first header of that name, or empty.
std::string_view find_header(const Fields& headers, std::string_view name);

// Adds a line to a message's head, unless the name or value could break out of that line.
Result<> append_header(std::string& head, std::string_view name, std::string_view value);

}  // namespace dsec::http
