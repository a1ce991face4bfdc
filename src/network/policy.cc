#include "network/policy.h"

#include "network/secrets.h"
#include "network/url.h"

namespace dsec::network {
namespace {

Result<> check_hosts(const std::vector<std::string>& hosts, std::string_view key, bool bare_names) {
  for (const std::string& host : hosts) {
    const auto rule = Rule::parse(host);
    if (!rule) {
      return fail_within(rule.error(), key, " has ", quote(host));
    }
    if (rule->kind == Rule::Kind::group && !bare_names) {
      return fail(Code::invalid_request, key, " has ", quote(host),
                  ", and a group holds no group; ",
                  "end the name of a host that has no dot with one");
    }
  }
  return {};
}

Result<> check_group(const std::string& name, const Group& group) {
  const std::string key = "network.groups." + name;
  const auto rule = Rule::parse(name);
  if (!rule || rule->kind != Rule::Kind::group || rule->name != name) {
    return fail(Code::invalid_request, quote(key),
                ": a group's name has small letters, digits, dashes and underscores");
  }
  DSEC_CHECK(check_hosts(group.hosts, key + ".hosts", false));
  if (const auto url = Url::parse(group.mirror); !url && !group.mirror.empty()) {
    return fail_within(url.error(), key, ".mirror");
  }
  if (group.hosts.empty() && name != "pypi" && name != "npm" && name != "apt") {
    return fail(Code::invalid_request, key, " needs hosts");
  }
  return {};
}

}  // namespace

Result<> check_policy(const NetworkPolicy& policy) {
  for (const std::string& text : policy.allow_private) {
    const auto rule = Rule::parse(text);
    if (!rule || rule->kind != Rule::Kind::addresses || !Cidr::parse(text)) {
      return fail(
          Code::invalid_request, "network.allow_private has ", quote(text),
          ", which is not a CIDR range such as 10.1.0.0/16, with no bit set past its prefix");
    }
  }
  if (!policy.proxy.empty() && policy.proxy != "none") {
    if (const auto url = Url::parse(policy.proxy); !url || url->secure) {
      return fail(Code::invalid_request, R"(network.proxy must be http://HOST:PORT, or "none")");
    }
  }
  DSEC_CHECK(check_hosts(policy.no_proxy, "network.no_proxy", true));
  for (const auto& [name, group] : policy.groups) {
    DSEC_CHECK(check_group(name, group));
  }
  for (const auto& [name, secret] : policy.secrets) {
    if (secret.value_env.empty() == secret.value_file.empty()) {
      return fail(Code::invalid_request, "network.secrets.", name,
                  " needs either value_env or value_file");
    }
    if (const auto made = make_secret(secret.host, secret.header, "a stand-in"); !made) {
      return fail_within(made.error(), "network.secrets.", name);
    }
  }
  return {};
}

}  // namespace dsec::network
