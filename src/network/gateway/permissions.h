// A Grant, made ready for use.
#pragma once

#include <memory>

#include "network/messages.h"
#include "network/url.h"

namespace dsec::network {

struct Permissions {
  struct Route {
    std::vector<Rule> hosts;
    Url url;
    bool keeps_host = false;
    std::vector<std::string> closed_paths;
  };

  Grant grant;
  Rules rules;
  std::vector<Rule> recorded;
  std::vector<Rule> secret_hosts;  // In the order of the grant's secrets.
  std::vector<Route> routes;

  static Result<std::shared_ptr<const Permissions>> from(Grant grant);

  bool records(const Target& target) const { return any_matches(recorded, target); }
  const Route* route_for(const Target& target) const;
  std::vector<Secret> secrets_for(const Target& target, bool secure) const;
  // Whether the gateway must read the requests, and so stands in for the server.
  bool intercepts(const Target& target) const;
  bool is_operators(const Target& target) const;
};

Result<std::vector<Rule>> parse_rules(const std::vector<std::string>& texts);

}  // namespace dsec::network
