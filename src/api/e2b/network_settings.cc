#include "api/e2b/network_settings.h"

#include <algorithm>

namespace dsec::api::e2b {
namespace {

constexpr std::string_view kAllTraffic = "0.0.0.0/0";
// Only a sandbox that allows a group by name uses the node's mirror of it.
constexpr std::string_view kMirrored[] = {"pypi", "npm", "apt"};

// E2B's allowances win, and dsec's denials do. They agree wherever one list decides alone.
Result<json::object> rules_for(const std::vector<std::string>& allowed,
                               std::vector<std::string> denied, bool allows_internet) {
  json::object rules;
  const bool allows_all = std::ranges::count(allowed, kAllTraffic) > 0;
  if (!allows_all && (!allows_internet || std::ranges::count(denied, kAllTraffic) > 0)) {
    for (const std::string& rule : allowed) {
      rules[rule] = true;
    }
    return rules;
  }
  std::erase_if(denied, [&](const std::string& rule) {
    return allows_all || std::ranges::count(allowed, rule) > 0;
  });
  if (!denied.empty() && !allowed.empty()) {
    return not_offered(R"(exceptions in "allowOut" to a "denyOut" that is not all traffic)");
  }
  rules["*"] = true;
  for (const std::string_view group : kMirrored) {
    rules[group] = true;
  }
  for (const std::string& rule : denied) {
    rules[rule] = false;
  }
  return rules;
}

// From {HOST: [{transform: {headers: {NAME: VALUE}}}]}.
Result<json::array> secrets_for(const json::object& transforms) {
  json::array secrets;
  for (const auto& [host, list] : transforms) {
    if (!list.is_array() || !std::ranges::all_of(list.get_array(), &json::value::is_object)) {
      return fail(Code::invalid_request, R"(each of "network.rules" must be a list of objects)");
    }
    for (const json::value& rule : list.get_array()) {
      for (const auto& [name, value] :
           object_at(object_at(rule.get_object(), "transform"), "headers")) {
        secrets.push_back(json::object{{"host", host}, {"header", name}, {"value", value}});
      }
    }
  }
  return secrets;
}

}  // namespace

Result<NetworkSettings> read_network(json::object network, bool allows_internet) {
  DSEC_CHECK(
      refuse_fields(network, {"dnsServers", "egressProxy", "maskRequestHost", "httpsPorts"}));
  DSEC_TRY(secrets, secrets_for(object_at(network, "rules")));
  network.erase("rules");
  std::vector<std::string> allowed;
  std::vector<std::string> denied;
  bool is_public = true;
  bool reaches_localhost = true;
  DSEC_CHECK(fill_from_object({{"allowOut", &allowed, "", {0, 16 * kKiB}},
                               {"denyOut", &denied, "", {0, 16 * kKiB}},
                               {"allowPublicTraffic", &is_public},
                               {"exposeLocalhostPorts", &reaches_localhost},
                               {"allow_internet_access", &allows_internet}},
                              network));
  if (!reaches_localhost) {
    return not_offered("keeping ports on localhost closed");
  }
  DSEC_TRY(rules, rules_for(allowed, std::move(denied), allows_internet));
  return NetworkSettings{std::move(rules), std::move(secrets), is_public};
}

json::object network_view(const json::object& rules) {
  const bool is_open = rules.contains("*") && rules.at("*") == true;
  json::array allowed;
  json::array denied;
  for (const auto& [rule, is_allowed] : rules) {
    if (is_open == (is_allowed != true)) {
      (is_open ? denied : allowed).emplace_back(rule);
    }
  }
  if (!is_open) {
    denied.emplace_back(kAllTraffic);
  }
  return {{"allowOut", std::move(allowed)}, {"denyOut", std::move(denied)}};
}

}  // namespace dsec::api::e2b
