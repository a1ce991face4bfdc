#include "store/aws_settings.h"

#include <cstdlib>

#include "os/file.h"

namespace dsec::store {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void fill(std::string& setting, std::initializer_list<std::string> candidates) {
  for (const std::string& candidate : candidates) {
    if (setting.empty()) {
      setting = candidate;
    }
  }
}

Result<std::optional<Profile>> read_profile(const char* path_variable, const char* usual_name,
                                            const std::string& section) {
  std::string path = variable(path_variable);
  if (path.empty() && !variable("HOME").empty()) {
    path = cat(variable("HOME"), "/.aws/", usual_name);
  }
  const auto text = read_file(AT_FDCWD, path, kMiB);
  if (text) {
    return parse_profile(*text, section);
  }
  if (text.error().os_error == ENOENT || text.error().os_error == ENOTDIR) {
    return std::nullopt;
  }
  return fail(Code::invalid_request, "read AWS's settings: ", text.error().message);
}

Result<Profile> load_profile() {
  std::string name = variable("AWS_PROFILE");
  fill(name, {"default"});
  const std::string section = name == "default" ? name : cat("profile ", name);
  DSEC_TRY(credentials, read_profile("AWS_SHARED_CREDENTIALS_FILE", "credentials", name));
  DSEC_TRY(config, read_profile("AWS_CONFIG_FILE", "config", section));
  if (!credentials && !config && name != "default") {
    return fail(Code::invalid_request, "AWS_PROFILE is ", quote(name),
                ", which neither ~/.aws/credentials nor ~/.aws/config has");
  }
  Profile profile = credentials.value_or(Profile{});
  profile.merge(config.value_or(Profile{}));
  return profile;
}

}  // namespace

std::optional<Profile> parse_profile(std::string_view text, std::string_view section) {
  std::optional<Profile> profile;
  bool is_inside = false;
  bool is_nested = false;  // After "s3 =", indented lines are that service's own settings.
  for (const std::string_view whole : split(text, '\n')) {
    const std::string_view line = trim(whole);
    const size_t equals = line.find('=');
    if (line.starts_with('[')) {
      is_inside = trim(line.substr(1, line.find(']') - 1)) == section;
      is_nested = false;
      if (is_inside && !profile) {
        profile.emplace();
      }
    } else if (is_inside && equals != std::string_view::npos && line[0] != '#' && line[0] != ';' &&
               !(is_nested && whole[0] != line[0])) {
      const std::string_view value = trim(line.substr(equals + 1));
      (*profile)[std::string(trim(line.substr(0, equals)))] = value;
      is_nested = value.empty();
    }
  }
  return profile;
}

Result<> fill_from_aws_settings(StoreAddress& address) {
  const auto has_keys = [&] { return !address.access_key.empty() || !address.secret_key.empty(); };
  // The three belong together, so they always come from one place.
  if (!has_keys()) {
    address.access_key = variable("AWS_ACCESS_KEY_ID");
    address.secret_key = variable("AWS_SECRET_ACCESS_KEY");
    address.session_token = variable("AWS_SESSION_TOKEN");
  }
  auto loaded = load_profile();
  if (!loaded && !has_keys()) {
    return Failure(loaded.error());
  }
  Profile profile = loaded.value_or(Profile{});
  if (!has_keys()) {
    address.access_key = profile["aws_access_key_id"];
    address.secret_key = profile["aws_secret_access_key"];
    address.session_token = profile["aws_session_token"];
  }
  fill(address.endpoint,
       {variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"), profile["endpoint_url"]});
  fill(address.region,
       {variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), profile["region"], "us-east-1"});
  fill(address.ca_file, {variable("AWS_CA_BUNDLE"), profile["ca_bundle"]});
  return {};
}

}  // namespace dsec::store
