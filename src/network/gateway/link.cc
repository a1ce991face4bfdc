#include "network/gateway/link.h"

#include "base/crypto.h"

namespace dsec::network {

Ip Link::stand_in_for(const std::string& name) {
  constexpr size_t kMostNames = 1024;
  uint32_t number = parse_number<uint32_t>(sha256_hex(name).substr(0, 7), 16).value_or(0);
  if (names_.size() >= kMostNames) {
    names_.clear();
  }
  while (true) {
    const Ip address = kStandIns.first + number++ % kStandIns.count;
    if (names_.try_emplace(address, name).first->second == name) {
      return address;
    }
  }
}

Target Link::target_at(Endpoint endpoint) const {
  if (const auto found = names_.find(endpoint.ip); found != names_.end()) {
    return {.name = found->second, .port = endpoint.port};
  }
  return {.address = Address::of(endpoint.ip), .port = endpoint.port};
}

// One server often has many names, and gives whichever it is asked for.
bool Flow::may_ask_for(const Target& name) const {
  const Rules& rules = link->permissions->rules;
  const bool is_free = name.name.empty() || !rules.rests_on_name(target);
  return is_free ? !rules.denies(name) : rules.allows(name);
}

bool Flow::is_allowed() const {
  const Rules& rules = link->permissions->rules;
  // How its bytes are carried was chosen when it was opened.
  const auto handling = [&](const Permissions& permissions) {
    const Permissions::Route* route = permissions.route_for(target);
    return route != nullptr ? route->url.text() : "";
  };
  const bool needs_reading = target.port == kHttpPort && !rules.ignores_names(target.port) &&
                             opened_under->rules.ignores_names(target.port);
  return rules.allows(target) && (!asked || may_ask_for(*asked)) && !needs_reading &&
         handling(*opened_under) == handling(*link->permissions);
}

}  // namespace dsec::network
