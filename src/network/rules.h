// What one network rule names, and what a set of them allows.
#pragma once

#include <vector>

#include "base/result.h"
#include "network/address.h"

namespace dsec::network {

// Where a connection is meant to go. It has a name, an address, or a name and one of its addresses.
struct Target {
  std::string name;
  std::optional<Address> address;
  uint16_t port = 0;

  // From a name or an address, as URLs and Host headers have them.
  static std::optional<Target> of(std::string_view host, uint16_t port);

  std::string host() const;  // As in a URL.
  std::string text() const;
};

struct Rule {
  enum class Kind : uint8_t { everything, group, name, subdomains, addresses };

  Kind kind = Kind::everything;
  std::string name;
  Cidr range;
  uint16_t port = 0;  // Zero: any.

  // The error says what is wrong, and leaves it to the caller to say with what.
  static Result<Rule> parse(std::string_view text);

  // A target's port of zero stands for some port. A group matches nothing.
  bool matches(const Target& target) const;
  // Parses to the same rule, but that a name without a dot gets one at its end.
  std::string text() const;
};

// In lower case and without a final dot. Nothing if it is no host's name, or could be taken for an
// address.
std::optional<std::string> normal_name(std::string_view text);

// For that one host, and its port unless that is zero.
Rule rule_for(const Target& target);

bool any_matches(const std::vector<Rule>& rules, const Target& target);

struct Rules {
  std::vector<Rule> allowed;
  std::vector<Rule> denied;

  // With a port of zero: whether some port could be allowed.
  bool allows(const Target& target) const;
  bool denies(const Target& target) const;
  // Whether a connection there could ask its server for no name that is closed.
  bool ignores_names(uint16_t port) const;
  // Whether it is open for what its name is, and would not be under any other.
  bool rests_on_name(const Target& target) const;
};

}  // namespace dsec::network
