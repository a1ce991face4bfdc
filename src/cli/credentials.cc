#include "cli/credentials.h"

#include <cstdlib>

#include "cli/json_fields.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

std::vector<std::string> split_urls(std::string_view text) {
  std::vector<std::string> urls;
  for (const std::string_view piece : split(text, ',')) {
    if (!trim(piece).empty()) {
      urls.emplace_back(trim(piece));
    }
  }
  return urls;
}

Result<Credentials> read_client_file(const std::string& state_dir) {
  const std::string path = state_dir + "/client.json";
  const auto text = read_file(AT_FDCWD, path, kMiB);
  if (!text && text.error().os_error == ENOENT) {
    return fail(Code::unauthenticated, "no server found: ", path,
                " does not exist; start one with \"sudo dsec serve\", or name another with "
                "--state-dir or with DSEC_URL and DSEC_API_KEY");
  }
  if (!text) {
    return fail(Code::unauthenticated, text.error().message,
                "; it belongs to the user who started the server, so use sudo, or set DSEC_URL "
                "and DSEC_API_KEY as \"sudo dsec env\" prints them");
  }
  const json::object file = parse_object(*text).value_or(json::object());
  Credentials credentials{split_urls(text_at(file, "url")), text_at(file, "api_key")};
  if (credentials.urls.empty() || credentials.api_key.empty()) {
    return fail(Code::unauthenticated, path,
                " is not JSON with a url and an api_key; restart \"dsec serve\" to write it anew");
  }
  return credentials;
}

}  // namespace

std::string environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Result<Credentials> find_credentials(const std::optional<std::string>& state_dir,
                                     const std::string& default_state_dir) {
  if (state_dir) {
    return read_client_file(*state_dir);
  }
  Credentials given{split_urls(environment_value("DSEC_URL")),
                    std::string(trim(environment_value("DSEC_API_KEY")))};
  if (!given.urls.empty() && !given.api_key.empty()) {
    return given;
  }
  auto stored = read_client_file(default_state_dir);
  // This machine's key must not go to some other server.
  if (!given.urls.empty() && (!stored || stored->urls != given.urls)) {
    return fail(Code::unauthenticated,
                "DSEC_URL is set but DSEC_API_KEY is not; \"dsec env\" on the server's machine "
                "prints both");
  }
  if (stored && !given.api_key.empty()) {
    stored->api_key = given.api_key;
  }
  return stored;
}

}  // namespace dsec::cli
