// The network's flags as fields of a request. No message here shows what may be a secret's value.
#pragma once

#include "cli/commands.h"
#include "cli/json_fields.h"

namespace dsec::cli {

// A rule that is both allowed and denied is denied.
Result<json::object> rules_of(const NetworkOptions& options);

// With their values, read from the environment and from files.
Result<json::array> secrets_of(const NetworkOptions& options);

// Adds the fields that were given.
Result<> describe_network(const NetworkOptions& options, json::object& body);

// "allow pypi, apt; deny npm", or "no network".
std::string format_rules(const json::object& rules);

}  // namespace dsec::cli
