#include "network/plan.h"

#include <algorithm>

#include "network/formats/web_heads.h"
#include "network/recording_store.h"
#include "network/secrets.h"
#include "network/url.h"

namespace dsec::network {
namespace {

// The variables by which the tools of a group are pointed at its mirror.
std::vector<std::string_view> index_variables(std::string_view group) {
  if (group == "pypi") {
    return {"PIP_INDEX_URL", "UV_INDEX_URL"};
  }
  return group == "npm" ? std::vector<std::string_view>{"npm_config_registry"}
                        : std::vector<std::string_view>{};
}

// To a sandbox, the node's loopback needs another name.
Url as_seen_inside(const std::string& group, Url mirror) {
  const Cidr loopback{Address::of(make_ip(127, 0, 0, 0)), 104};
  const auto& address = mirror.target.address;
  if (mirror.target.name == "localhost" || (address && loopback.contains(*address)) ||
      (address && !address->is_v4())) {
    mirror.target = {group + ".mirror.internal", std::nullopt, mirror.target.port};
  }
  return mirror;
}

std::vector<Rule> members_of(const std::string& name, const Group& group) {
  std::vector<Rule> members;
  members.reserve(group.hosts.size() + 1);
  for (const std::string& host : group.hosts) {
    members.push_back(Rule::parse(host).value_or(Rule{Rule::Kind::group}));
  }
  if (const auto mirror = Url::parse(group.mirror); mirror && !index_variables(name).empty()) {
    members.push_back(rule_for(as_seen_inside(name, *mirror).target));
  }
  return members;
}

Result<std::vector<Rule>> expand(const std::string& text, const Survey& survey,
                                 bool needs_members) {
  DSEC_TRY(rule, Rule::parse(text));
  if (rule.kind != Rule::Kind::group) {
    return std::vector(1, rule);
  }
  const auto group = survey.groups.find(rule.name);
  if (group == survey.groups.end()) {
    std::string known;
    for (const auto& [name, members] : survey.groups) {
      known += cat(known.empty() ? "" : ", ", name);
    }
    return fail(Code::invalid_request, "there is no such group; this node has ", known);
  }
  if (!survey.failure.empty() && group->second.hosts.empty()) {
    return fail(Code::network_unavailable, survey.failure, "; try again");
  }
  std::vector<Rule> members = members_of(group->first, group->second);
  if (members.empty() && needs_members) {
    return fail(Code::invalid_request, "the group is empty, since the node has no such tool to ",
                "ask; name the hosts, or set network.groups.", rule.name, " in its config");
  }
  std::erase_if(members, [&](const Rule& member) {
    return rule.port != 0 && member.port != 0 && member.port != rule.port;
  });
  for (Rule& member : members) {
    member.port = std::max(member.port, rule.port);
  }
  return members;
}

Result<std::vector<std::string>> expand_all(const std::vector<std::string>& texts,
                                            const Survey& survey, std::string_view what,
                                            bool needs_members) {
  std::vector<std::string> expanded;
  for (const std::string& text : texts) {
    const auto rules = expand(text, survey, needs_members);
    if (!rules) {
      return fail_within(rules.error(), what, ' ', quote(text));
    }
    std::ranges::transform(*rules, std::back_inserter(expanded), &Rule::text);
  }
  return expanded;
}

bool names_group(const std::vector<std::string>& rules, const std::string& name) {
  return std::ranges::any_of(rules, [&](const std::string& text) {
    const auto rule = Rule::parse(text);
    return rule && rule->kind == Rule::Kind::group && rule->name == name;
  });
}

// One server often mirrors several groups, each under a path of its own.
std::vector<std::string> closed_paths_at(const Url& mirror, const RuleTexts& rules,
                                         const Survey& survey) {
  const bool is_all_open = std::ranges::count(rules.allowed, "*") > 0;
  const std::string own = plain_path(mirror.path).value_or("/");
  std::vector<std::string> paths;
  for (const auto& [name, group] : survey.groups) {
    const auto other = Url::parse(group.mirror);
    const bool is_open =
        !names_group(rules.denied, name) && (is_all_open || names_group(rules.allowed, name));
    if (other && !is_open && other->target.text() == mirror.target.text()) {
      std::string path = plain_path(other->path).value_or("/");
      // An index's files lie beside it.
      path.resize(path.size() - (path.ends_with("/simple/") ? std::strlen("simple/") : 0));
      if (!own.starts_with(path)) {
        paths.push_back(std::move(path));
      }
    }
  }
  return paths;
}

void use_mirror(const std::string& name, const RuleTexts& rules, const Survey& survey, Plan& plan) {
  const Group& group = survey.groups.at(name);
  const auto mirror = Url::parse(group.mirror);
  if (!mirror) {
    return;
  }
  const std::vector<std::string> closed = closed_paths_at(*mirror, rules, survey);
  std::string_view url = group.mirror;
  if (index_variables(name).empty()) {
    // Archives lie side by side, and a request's path starts with the name of its own.
    url.remove_suffix(url.ends_with('/') ? 1 : 0);
    const bool names_archive =
        name == "apt" && (mirror->path.find("/debian") != std::string::npos ||
                          mirror->path.find("/ubuntu") != std::string::npos);
    url = names_archive ? url.substr(0, url.rfind('/')) : url;
    plan.grant.detours.push_back({group.hosts, std::string(url), false, closed});
    return;
  }
  const Url seen = as_seen_inside(name, *mirror);
  // A false rule for another group on this server closes its paths, and not the server.
  const std::string server = rule_for(seen.target).text();
  if (!closed.empty() && std::ranges::none_of(rules.denied, [&](const std::string& text) {
        return Rule::parse(text).value_or(Rule()).text() == server;
      })) {
    std::erase(plan.grant.denied, server);
  }
  for (const std::string_view variable : index_variables(name)) {
    plan.env.push_back(cat(variable, '=', seen.text()));
  }
  if (name == "pypi" && !seen.secure) {
    plan.env.push_back("PIP_TRUSTED_HOST=" + seen.target.host());
  }
  if (!mirror->authorization.empty() || !closed.empty() ||
      seen.target.host() != mirror->target.host()) {
    url.remove_suffix(mirror->path.size());
    // Its pages may link to whatever name it was asked by.
    plan.grant.detours.push_back(
        {{rule_for(seen.target).text()}, std::string(url), !seen.secure, closed});
    plan.trusts_gateway = plan.trusts_gateway || seen.secure;
  }
}

void use_group(const std::string& name, const RuleTexts& rules, const Survey& survey, Plan& plan) {
  const Group& group = survey.groups.at(name);
  const std::vector<Rule> members = members_of(name, group);
  if (members.empty()) {
    plan.warnings.push_back(cat("network rule ", quote(name), " opens nothing: the node has no ",
                                "such tool to ask; set network.groups.", name, " in its config"));
  }
  for (const Rule& member : members) {
    if (member.kind == Rule::Kind::name || member.kind == Rule::Kind::addresses) {
      plan.grant.group_hosts.push_back(member.name.empty() ? member.range.text() : member.name);
    }
  }
  use_mirror(name, rules, survey, plan);
  plan.trusts_gateway =
      plan.trusts_gateway || (!group.mirror.empty() && index_variables(name).empty());
}

bool stays_closed(const Cidr& range, const NetworkPolicy& policy) {
  const auto overlaps = [&](const std::string& text) {
    const Cidr opened = Cidr::parse(text).value_or(Cidr());
    return opened.contains(range.first) || range.contains(opened.first);
  };
  // A wider range has public addresses in it too.
  const bool is_narrow = range.bits >= (range.first.is_v4() ? 104 : 7);
  return is_narrow && is_private(range.first) &&
         std::ranges::none_of(policy.allow_private, overlaps);
}

Result<Secret> find_secret(const SecretWish& wish, const KnownSecrets& secrets) {
  if (wish.name.empty()) {
    return make_secret(wish.host, wish.header, wish.value);
  }
  if (const auto found = secrets.find(wish.name); found != secrets.end()) {
    return found->second;
  }
  return fail(Code::invalid_request, "the server's config has none of that name");
}

Result<> plan_interception(const Wishes& wishes, const Survey& survey, const KnownSecrets& secrets,
                           Plan& plan) {
  for (size_t index = 0; index < wishes.secrets.size(); ++index) {
    const SecretWish& wish = wishes.secrets[index];
    auto secret = find_secret(wish, secrets);
    if (!secret) {
      return fail_within(secret.error(), "secret ",
                         wish.name.empty() ? cat("number ", index + 1) : quote(wish.name));
    }
    plan.trusts_gateway = plan.trusts_gateway || !secret->plain;
    plan.grant.secrets.push_back(std::move(*secret));
  }
  if (!wishes.recording.empty()) {
    DSEC_CHECK(check_recording_name(wishes.recording));
    DSEC_TRY(hosts, expand_all(wishes.recorded_hosts, survey, "the recording's host", true));
    plan.grant.recorded_hosts =
        wishes.recorded_hosts.empty() ? std::vector<std::string>{"*"} : hosts;
    plan.trusts_gateway = true;
  }
  return {};
}

}  // namespace

Result<Plan> make_plan(const Wishes& wishes, const NetworkPolicy& policy, const Survey& survey,
                       const KnownSecrets& secrets) {
  DSEC_TRY(allowed, expand_all(wishes.rules.allowed, survey, "network rule", false));
  // An empty group would then close nothing.
  const bool opens_all = std::ranges::any_of(
      allowed, [](const std::string& rule) { return rule == "*" || rule.starts_with("*:"); });
  DSEC_TRY(denied, expand_all(wishes.rules.denied, survey, "network rule", opens_all));
  Plan plan{.grant = {.allowed = std::move(allowed),
                      .denied = std::move(denied),
                      .recording = wishes.recording,
                      .replay_only = wishes.replay_only,
                      .private_name = wishes.private_name,
                      .private_address = wishes.private_address,
                      .bytes_per_second = wishes.kilobits_per_second * 125,
                      .connections_per_second = wishes.connections_per_second,
                      .max_connections = policy.max_connections}};
  for (const std::string& text : wishes.rules.allowed) {
    DSEC_TRY(rule, Rule::parse(text));
    if (rule.kind == Rule::Kind::group) {
      use_group(rule.name, wishes.rules, survey, plan);
    } else if (rule.kind == Rule::Kind::addresses && stays_closed(rule.range, policy)) {
      plan.warnings.push_back(cat("network rule ", quote(text), " opens nothing: only the ",
                                  "config's network.allow_private opens a private range"));
    }
  }
  DSEC_CHECK(plan_interception(wishes, survey, secrets, plan));
  if (wire::encode_fields(plan.grant).size() > kLargestPacket - 4 * kKiB) {
    return fail(Code::too_large, "the network rules are too many, with all that their groups hold");
  }
  plan.trusts_node = plan.trusts_gateway || (survey.has_own_trust && !plan.grant.allowed.empty());
  return plan;
}

std::string_view first_difference(const Wishes& left, const Wishes& right) {
  if (left.recording != right.recording || left.recorded_hosts != right.recorded_hosts ||
      left.replay_only != right.replay_only) {
    return "recording";
  }
  if (left.private_network != right.private_network || left.private_name != right.private_name) {
    return "private_network or network_name";
  }
  const auto secrets_of = [](const Wishes& wishes) {
    return wire::encode_fields(Wishes{.secrets = wishes.secrets});
  };
  return secrets_of(left) == secrets_of(right) ? "" : "list of secrets";
}

protocol::Furnish furnishing_for(const Plan& plan, std::string_view folder,
                                 const std::string& node_trust, const std::string& authority) {
  protocol::Furnish furnish{plan.env};
  if (!plan.trusts_node) {
    return furnish;
  }
  const std::string bundle = cat(folder, "/ca-certificates.crt");
  furnish.files = {
      {"ca-certificates.crt", plan.trusts_gateway ? node_trust + authority : node_trust},
      {"apt.conf", cat("Acquire::https::CaInfo \"", bundle, "\";\n")},
      {"wgetrc", cat("ca_certificate = ", bundle, '\n')}};
  for (const char* name :
       {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
        "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"}) {
    furnish.env.push_back(cat(name, '=', bundle));
  }
  furnish.env.push_back(cat("APT_CONFIG=", folder, "/apt.conf"));
  furnish.env.push_back(cat("SYSTEM_WGETRC=", folder, "/wgetrc"));
  return furnish;
}

}  // namespace dsec::network
