#include "api/v1/network_body.h"

#include <boost/json/value.hpp>

#include "api/json_text.h"
#include "api/v1/create_body.h"
#include "network/plan.h"
#include "network/rules.h"

namespace dsec::api::v1 {
namespace {

Result<> check_secret(network::SecretWish& secret) {
  const bool is_given = !secret.host.empty() && !secret.value.empty();
  const bool has_parts = !secret.host.empty() || !secret.header.empty() || !secret.value.empty();
  if (secret.name.empty() ? !is_given : has_parts) {
    return fail(Code::invalid_request,
                R"(each of "secrets" needs either "host" and "value", or only a "name")");
  }
  if (is_given && secret.header.empty()) {
    secret.header = "Authorization";
  }
  return {};
}

}  // namespace

Field rules_field(std::map<std::string, bool>& rules) {
  return {"network_rules",
          &rules,
          "Groups, domains, *.domains, addresses, ranges or *, each with an optional :port. "
          "False wins. Default: nothing.",
          {0, 16 * kKiB}};
}

Form NetworkBody::form(Defaults& defaults) {
  const Form secret = {
      {"name", &next_secret.name, "One from the server's config, in place of the rest.", kName},
      {"host", &next_secret.host, "HOST[:PORT], for HTTPS; or with http:// before it.", {1, 300}},
      {"header", &next_secret.header, "Authorization by default.", kName},
      {"value", &next_secret.value, "The header's whole value.", {1, 4 * kKiB}},
  };
  const Form recorded = {
      {"name", &recording, "Sandboxes that give the same one share it.", {1, 128}, kRequired},
      {"hosts", &recorded_hosts, "Written as rules are. Default: all.", {0, 16 * kKiB}},
      {.name = "mode",
       .target = &mode,
       .help = "Whether to fetch what it lacks, or to refuse that.",
       .one_of = "record replay"},
  };
  const auto take_secret = [this] { secrets.push_back(std::exchange(next_secret, {})); };
  return {
      rules_field(rules),
      {"private_network", &private_network,
       "Sandboxes of one job that give the same reach each other.", kName},
      {"network_name", &name, "Its host name in that network.", {1, 253}},
      {"secrets",
       Objects{std::make_shared<Form>(secret), take_secret},
       "Headers that the gateway adds to requests.",
       {0, network::kMostSecrets}},
      {"recording", Inner{&has_recording, std::make_shared<Form>(recorded)},
       "Answers HTTP and HTTPS from a recording."},
      {"network_mbps", &defaults.network_mbps,
       "Megabits a second, both ways together; 0 is no limit.", kBandwidthRange},
      {"network_connections_per_s", &defaults.network_connections_per_s,
       "New connections a second.", kConnectionRateRange},
  };
}

Result<network::RuleTexts> translate(const std::map<std::string, bool>& rules) {
  if (rules.size() > network::kMostRules) {
    return fail(Code::invalid_request, "\"network_rules\" may have ", network::kMostRules,
                " entries");
  }
  network::RuleTexts texts;
  for (const auto& [rule, allowed] : rules) {
    (allowed ? texts.allowed : texts.denied).push_back(rule);
  }
  return texts;
}

Result<network::Wishes> translate(const NetworkBody& body, const Defaults& limits) {
  DSEC_TRY(rules, translate(body.rules));
  const auto name = network::normal_name(body.name);
  if (!body.name.empty() && (!name || *name == "localhost" || *name == protocol::kHostName)) {
    return fail(Code::invalid_request, "\"network_name\" must be a host name such as \"db\", not ",
                quote(body.name));
  }
  if (!body.name.empty() && body.private_network.empty()) {
    return fail(Code::invalid_request, R"("network_name" needs "private_network")");
  }
  network::Wishes wishes{
      .rules = std::move(rules),
      .secrets = body.secrets,
      .recording = body.recording,
      .recorded_hosts = body.recorded_hosts,
      .replay_only = body.mode == "replay",
      .private_network = body.private_network,
      .private_name = name.value_or(""),
      .kilobits_per_second = in_thousandths(limits.network_mbps),
      .connections_per_second = static_cast<uint32_t>(limits.network_connections_per_s)};
  for (network::SecretWish& secret : wishes.secrets) {
    DSEC_CHECK(check_secret(secret));
  }
  return wishes;
}

json::object to_json(const network::RuleTexts& rules) {
  json::object object;
  for (const auto* texts : {&rules.allowed, &rules.denied}) {
    for (const std::string& rule : *texts) {
      object[rule] = texts == &rules.allowed;
    }
  }
  return object;
}

json::array secrets_of(const network::Wishes& wishes) {
  json::array secrets;
  for (const network::SecretWish& secret : wishes.secrets) {
    secrets.push_back(secret.name.empty()
                          ? json::object{{"host", secret.host}, {"header", secret.header}}
                          : json::object{{"name", secret.name}});
  }
  return secrets;
}

json::value recording_of(const network::Wishes& wishes) {
  if (wishes.recording.empty()) {
    return nullptr;
  }
  return json::object{
      {"name", auth::shown_recording(wishes.recording)},
      {"hosts", json::array(wishes.recorded_hosts.begin(), wishes.recorded_hosts.end())},
      {"mode", wishes.replay_only ? "replay" : "record"}};
}

}  // namespace dsec::api::v1
