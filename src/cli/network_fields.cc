#include "cli/network_fields.h"

#include <cstdlib>

#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestSecretFile = 64 * kKiB;

using ReadSecret = Result<std::string> (*)(const std::string& source);

// Someone may have typed the value in place of the variable's or the file's name.
Result<std::string> secret_from_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) {
    return fail(Code::invalid_request, "no such variable is set; give its name, not its value");
  }
  return value;
}

Result<std::string> secret_from_file(const std::string& path) {
  auto text = read_file(AT_FDCWD, path, kLargestSecretFile);
  if (!text) {
    const int reason = text.error().os_error;
    return fail(Code::invalid_request, "its file cannot be read: ",
                reason != 0 ? std::strerror(reason) : "it is larger than 64 KiB");
  }
  // As editors on Windows write it.
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text->substr(text->starts_with(kMark) ? kMark.size() : 0);
}

// [http://]HOST[/HEADER]=SOURCE
Result<json::object> parse_secret(const std::string& argument, std::string_view flag,
                                  ReadSecret read) {
  const size_t equals = argument.find('=');
  const std::string_view scheme = argument.starts_with("http://") ? "http://" : "";
  const auto place = split(std::string_view(argument).substr(0, equals).substr(scheme.size()), '/');
  if (equals == std::string::npos || equals + 1 == argument.size() || place.size() > 2 ||
      place.front().empty() || place.back().empty()) {
    return fail(Code::invalid_request, flag, " takes HOST=SOURCE or HOST/HEADER=SOURCE, where ",
                "SOURCE names a variable or a file");
  }
  const std::string where = cat(flag, " for ", quote(place.front()));
  const auto text = read(argument.substr(equals + 1));
  if (!text) {
    return fail_within(text.error(), where);
  }
  const std::string_view value = trim(*text);
  if (value.empty() || !is_utf8(value) ||
      value.find_first_of(std::string_view("\r\n\0", 3)) != std::string_view::npos) {
    return fail(Code::invalid_request, where, ": the value must be one line of UTF-8 text");
  }
  json::object secret{{"host", cat(scheme, place.front())}, {"value", value}};
  if (place.size() == 2) {
    secret["header"] = place.back();
  }
  return secret;
}

Result<> describe_recording(const NetworkOptions& options, json::object& body) {
  if (!options.record && !options.replay) {
    return options.recorded_hosts.empty()
               ? ok()
               : fail(Code::invalid_request, "--record-host needs --record or --replay");
  }
  json::object& recording = body["recording"].emplace_object();
  set_if_given(recording, "name", options.record ? options.record : options.replay);
  recording["mode"] = options.record ? "record" : "replay";
  if (const auto& hosts = options.recorded_hosts; !hosts.empty()) {
    recording["hosts"] = json::array(hosts.begin(), hosts.end());
  }
  return {};
}

std::string list_rules(const json::object& rules, bool allowed) {
  std::string list;
  for (const auto& rule : rules) {
    if (rule.value() == allowed) {
      list += cat(!list.empty() ? ", " : allowed ? "allow " : "deny ", rule.key());
    }
  }
  return list;
}

}  // namespace

Result<json::object> rules_of(const NetworkOptions& options) {
  json::object rules;
  for (const std::string& name : options.allowed) {
    rules[name] = true;
  }
  for (const std::string& pair : options.rules) {
    const bool allowed = pair.ends_with("=true");
    if (!allowed && !pair.ends_with("=false")) {
      return fail(Code::invalid_request, "--network takes NAME=true or NAME=false");
    }
    json::value& rule = rules[pair.substr(0, pair.rfind('='))];
    rule = allowed && rule != false;
  }
  for (const std::string& name : options.denied) {
    rules[name] = false;
  }
  return rules;
}

Result<json::array> secrets_of(const NetworkOptions& options) {
  json::array secrets;
  for (const std::string& name : options.named_secrets) {
    if (name.find_first_of("= ") != std::string::npos) {
      return fail(Code::invalid_request, "--secret takes the name of one in the server's config; ",
                  "for your own, use --secret-env or --secret-file");
    }
    secrets.emplace_back(json::object()).as_object()["name"] = name;
  }
  for (const std::string& argument : options.secret_variables) {
    DSEC_TRY(secret, parse_secret(argument, "--secret-env", secret_from_variable));
    secrets.push_back(std::move(secret));
  }
  for (const std::string& argument : options.secret_files) {
    DSEC_TRY(secret, parse_secret(argument, "--secret-file", secret_from_file));
    secrets.push_back(std::move(secret));
  }
  return secrets;
}

Result<> describe_network(const NetworkOptions& options, json::object& body) {
  DSEC_TRY(rules, rules_of(options));
  DSEC_TRY(secrets, secrets_of(options));
  if (!rules.empty()) {
    body["network_rules"] = std::move(rules);
  }
  if (!secrets.empty()) {
    body["secrets"] = std::move(secrets);
  }
  set_if_given(body, "private_network", options.private_network);
  set_if_given(body, "network_name", options.name);
  set_if_given(body, "network_mbps", options.mbps);
  set_if_given(body, "network_connections_per_s", options.connections_per_s);
  return describe_recording(options, body);
}

std::string format_rules(const json::object& rules) {
  const std::string allowed = list_rules(rules, true);
  const std::string denied = list_rules(rules, false);
  if (rules.empty()) {
    return "no network";
  }
  return cat(allowed, allowed.empty() || denied.empty() ? "" : "; ", denied);
}

}  // namespace dsec::cli
