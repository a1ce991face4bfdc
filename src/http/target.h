// A request's target: path segments and a query, percent-encoded on the wire.
#pragma once

#include "http/fields.h"

namespace dsec::http {

struct Target {
  std::vector<std::string> segments;  // "/" has none, and "/a/" has "a" and "".
  Fields query;

  bool operator==(const Target&) const = default;
};

Result<Target> parse_target(std::string_view text);
std::string format_target(const Target& target);

}  // namespace dsec::http
