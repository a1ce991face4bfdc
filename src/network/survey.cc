#include "network/survey.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "image/program.h"
#include "network/url.h"
#include "os/file.h"

namespace dsec::network {
namespace {

constexpr const char* kScript =
#include "package_settings.sh.inc"
    ;

constexpr std::array<const char*, 3> kBuiltInGroups = {"pypi", "npm", "apt"};
constexpr const char* kDistributionsCertificates = "/usr/share/ca-certificates/mozilla";

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return "";
}

Result<std::string> ask_tools(const NetworkPolicy& policy) {
  std::vector<std::string> argv = {"sh", "-c", kScript, "sh"};
  for (const char* name : kBuiltInGroups) {
    if (!policy.groups.contains(name) || policy.groups.at(name).hosts.empty()) {
      argv.emplace_back(name);
    }
  }
  const Deadline deadline = after(60s);
  const auto watch = [&](std::string_view) -> Result<> {
    return Clock::now() < deadline ? ok() : fail(Code::internal, "they took a minute");
  };
  const auto root = open_directory(AT_FDCWD, "/");
  const auto asked = root.and_then(
      [&](const Fd& folder) { return image::run_program({argv, folder.get()}, watch); });
  if (!asked) {
    return fail_within(asked.error(), "pip, npm and apt did not say where they fetch from");
  }
  return asked->output;
}

// The values of the lines that start with those words.
std::vector<std::string> values_of(std::string_view said, const std::string& words) {
  std::vector<std::string> values;
  for (const std::string_view line : split(said, '\n')) {
    if (line.starts_with(words + ' ')) {
      values.emplace_back(trim(line.substr(words.size())));
    }
  }
  return values;
}

void add_server(Group& group, const std::string& text) {
  if (auto url = Url::parse(text)) {
    // A server on its usual port often sends its clients on to the other.
    url->target.port = url->authority() == url->target.host() ? 0 : url->target.port;
    const std::string rule = rule_for(url->target).text();
    if (std::ranges::count(group.hosts, rule) == 0) {
      group.hosts.push_back(rule);
    }
  }
}

Group read_group(std::string_view said, const std::string& name) {
  Group group;
  std::string usual;
  for (const std::string& url : values_of(said, name + " default")) {
    add_server(group, url);
    usual = Url::parse(url).value_or(Url()).target.text();
  }
  for (const std::string& url : values_of(said, name + " host")) {
    add_server(group, url);
  }
  for (const std::string& text : values_of(said, name + " index")) {
    if (const auto url = Url::parse(text); url && url->target.text() != usual) {
      group.mirror = text;
    }
  }
  return group;
}

// Each as its PEM block.
std::vector<std::string> certificates_in(int folder, const std::string& path) {
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  std::string text = path.empty() ? "" : read_file(folder, path).value_or("");
  std::erase(text, '\r');
  std::vector<std::string> found;
  for (size_t end = 0;;) {
    const size_t begin = text.find("-----BEGIN CERTIFICATE-----", end);
    end = text.find(kEnd, begin);
    if (end == std::string::npos) {
      return found;
    }
    found.push_back(text.substr(begin, end + kEnd.size() - begin) + '\n');
  }
}

void read_trust(const std::vector<std::string>& extra_files, Survey& survey) {
  std::set<std::string> usual;
  std::set<std::string> all;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/cert.pem"}) {
    std::ranges::copy(certificates_in(AT_FDCWD, path), std::inserter(all, all.end()));
  }
  if (const auto folder = open_directory(AT_FDCWD, kDistributionsCertificates)) {
    for (const auto& name : list_directory(folder->get()).value_or(std::vector<std::string>())) {
      std::ranges::copy(certificates_in(folder->get(), name), std::inserter(usual, usual.end()));
    }
  } else {
    usual = all;
  }
  for (const std::string& path : extra_files) {
    std::ranges::copy(certificates_in(AT_FDCWD, path), std::inserter(all, all.end()));
  }
  for (const std::string& certificate : all) {
    survey.trust += certificate;
    survey.has_own_trust = survey.has_own_trust || !usual.contains(certificate);
  }
}

std::string proxy_from(std::initializer_list<const char*> names) {
  std::string text = variable(names);
  text.insert(0, text.empty() || text.find("://") != std::string::npos ? "" : "http://");
  if (const auto url = Url::parse(text); !text.empty() && (!url || url->secure)) {
    log_warning("sandboxes go without the proxy in ", *names.begin(), ": it is no http:// proxy");
    return "";
  }
  return text;
}

}  // namespace

std::map<std::string, Group> read_groups(std::string_view tools_said, const NetworkPolicy& policy) {
  std::map<std::string, Group> groups = policy.groups;
  for (const char* name : kBuiltInGroups) {
    Group& group = groups[name];
    if (group.hosts.empty()) {
      const Group found = read_group(tools_said, name);
      group = {found.hosts, group.mirror.empty() ? found.mirror : group.mirror};
    }
  }
  return groups;
}

// As curl reads it: a name stands for its subdomains too.
std::vector<std::string> read_no_proxy(std::string_view list) {
  std::vector<std::string> rules;
  for (std::string_view entry : split(list, ',')) {
    entry = trim(entry);
    entry.remove_prefix(entry.starts_with('.') ? 1 : 0);
    auto rule = Rule::parse(entry);
    if (rule && (rule->kind == Rule::Kind::group || rule->kind == Rule::Kind::name)) {
      rule->kind = Rule::Kind::name;
      rules.push_back(rule->text());
      rule->kind = Rule::Kind::subdomains;
    }
    if (rule) {
      rules.push_back(rule->text());
    }
  }
  return rules;
}

Survey survey_node(const NetworkPolicy& policy) {
  const auto asked = ask_tools(policy);
  const std::string said = asked.value_or("");
  Survey survey{.groups = read_groups(said, policy), .failure = asked ? "" : asked.error().message};
  std::vector<std::string> files = {policy.ca_file, variable({"SSL_CERT_FILE"})};
  for (const char* name : kBuiltInGroups) {
    std::ranges::move(values_of(said, cat(name, " certificates")), std::back_inserter(files));
  }
  read_trust(files, survey);

  std::string exceptions;
  if (policy.proxy.empty()) {
    survey.http_proxy = proxy_from({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
    survey.https_proxy = proxy_from({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
    exceptions = variable({"no_proxy", "NO_PROXY"});
  } else if (policy.proxy != "none") {
    survey.http_proxy = survey.https_proxy = policy.proxy;
  }
  for (const std::string& entry : policy.no_proxy) {
    exceptions += ',' + entry;
  }
  survey.no_proxy = read_no_proxy(exceptions);
  return survey;
}

}  // namespace dsec::network
