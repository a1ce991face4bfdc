// What a task says of its own paths. Stored in wire form.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::audit {

struct Rules {
  std::vector<std::string> canaries;  // Files and folders.
  std::vector<std::string> protect;   // These two are absolute globs.
  std::vector<std::string> editable;
  DSEC_WIRE(canaries, protect, editable)

  bool operator==(const Rules&) const = default;
};

constexpr size_t kMostRules = 256;  // In each list of a request.

// invalid_request, naming the first bad one.
// Refuses a shell's "{a,b}", which would match nothing and so protect nothing.
Result<> check_no_braces(std::string_view field, std::string_view glob);

Result<> check_rules(const Rules& rules);

Rules joined(Rules first, const Rules& second);

}  // namespace dsec::audit
