#include "network/gateway/permissions.h"

#include <algorithm>

namespace dsec::network {

Result<std::vector<Rule>> parse_rules(const std::vector<std::string>& texts) {
  std::vector<Rule> rules;
  for (const std::string& text : texts) {
    DSEC_TRY(rule, Rule::parse(text));
    rules.push_back(std::move(rule));
  }
  return rules;
}

Result<std::shared_ptr<const Permissions>> Permissions::from(Grant grant) {
  DSEC_TRY(allowed, parse_rules(grant.allowed));
  DSEC_TRY(denied, parse_rules(grant.denied));
  DSEC_TRY(recorded, parse_rules(grant.recorded_hosts));
  Permissions made{std::move(grant), {std::move(allowed), std::move(denied)}, std::move(recorded)};
  for (const Secret& secret : made.grant.secrets) {
    DSEC_TRY(host, Rule::parse(secret.host));
    made.secret_hosts.push_back(std::move(host));
  }
  for (const Detour& detour : made.grant.detours) {
    DSEC_TRY(hosts, parse_rules(detour.hosts));
    DSEC_TRY(url, Url::parse(detour.url));
    made.routes.push_back(
        {std::move(hosts), std::move(url), detour.keeps_host, detour.closed_paths});
  }
  return std::make_shared<const Permissions>(std::move(made));
}

const Permissions::Route* Permissions::route_for(const Target& target) const {
  const auto found = std::ranges::find_if(
      routes, [&](const Route& route) { return any_matches(route.hosts, target); });
  return found == routes.end() ? nullptr : &*found;
}

std::vector<Secret> Permissions::secrets_for(const Target& target, bool secure) const {
  // A name that shares an address with the secret's host is not that host.
  const Target exact = target.name.empty() ? target : Target{target.name, {}, target.port};
  std::vector<Secret> found;
  for (size_t index = 0; index < secret_hosts.size(); ++index) {
    if (secret_hosts[index].matches(exact) && grant.secrets[index].plain != secure) {
      found.push_back(grant.secrets[index]);
    }
  }
  return found;
}

bool Permissions::intercepts(const Target& target) const {
  return records(target) || route_for(target) != nullptr || any_matches(secret_hosts, target);
}

bool Permissions::is_operators(const Target& target) const {
  return std::ranges::count(grant.group_hosts, target.host()) > 0;
}

}  // namespace dsec::network
