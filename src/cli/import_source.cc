#include "cli/import_source.h"

#include <climits>

#include "base/crypto.h"
#include "cli/credentials.h"
#include "cli/json_fields.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

std::string absolute_path(std::string_view path, const std::string& directory) {
  return path.empty() || path.starts_with('/') ? std::string(path) : cat(directory, '/', path);
}

// A key is a host, a host and a namespace, or Docker's old-style URL of the host's index.
bool is_key_for(std::string_view key, const std::string& host) {
  if (const size_t scheme = key.find("://"); scheme != std::string_view::npos) {
    key.remove_prefix(scheme + 3);
  }
  key = key.substr(0, key.find('/'));
  return host.empty() || key == host || key == "index." + host;
}

// In the order of containers-auth.json(5).
std::vector<std::string> usual_auth_files() {
  std::vector<std::string> paths;
  const auto add = [&](const char* variable, std::string_view rest) {
    const std::string value = environment_value(variable);
    if (!value.empty()) {
      paths.push_back(cat(value, rest));
    }
    return !value.empty();
  };
  if (add("REGISTRY_AUTH_FILE", "")) {
    return paths;
  }
  if (!add("XDG_RUNTIME_DIR", "/containers/auth.json")) {
    paths.push_back(cat("/run/containers/", getuid(), "/auth.json"));
  }
  if (!add("XDG_CONFIG_HOME", "/containers/auth.json")) {
    add("HOME", "/.config/containers/auth.json");
  }
  if (!add("DOCKER_CONFIG", "/config.json")) {
    add("HOME", "/.docker/config.json");
  }
  return paths;
}

std::string as_auth_file(json::object logins) {
  return logins.empty() ? "" : to_text(json::object{{"auths", std::move(logins)}});
}

// The server has no business with the user's other logins.
Result<std::string> read_logins(const std::string& path, const std::string& host) {
  DSEC_TRY(text, read_file(AT_FDCWD, path, kMiB));
  const auto file = parse_object(text);
  if (!file) {
    return fail(Code::invalid_request, path, " is not a JSON auth file; log in again to mend it");
  }
  json::object logins;
  for (const auto& login : object_at(*file, "auths")) {
    const json::object* fields = login.value().if_object();
    if (is_key_for(login.key(), host) && fields != nullptr && !fields->empty()) {
      logins[login.key()] = *fields;
    }
  }
  return as_auth_file(std::move(logins));
}

}  // namespace

Result<std::string> current_folder() {
  char directory[PATH_MAX];
  if (getcwd(directory, sizeof directory) == nullptr) {
    return fail_errno("find the current folder");
  }
  return directory;
}

std::string_view saved_image_scheme(std::string_view source) {
  for (const std::string_view scheme : {"oci:", "oci-archive:", "docker-archive:"}) {
    if (source.starts_with(scheme)) {
      return scheme;
    }
  }
  return "";
}

bool is_path_source(std::string_view source) {
  if (!saved_image_scheme(source).empty()) {
    return true;
  }
  return source.find("://") == std::string_view::npos && !source.starts_with(kDaemonScheme) &&
         !source.starts_with(kBuiltinScheme);
}

std::string registry_of(std::string_view source) {
  if (!source.starts_with(kRegistryScheme)) {
    return "";
  }
  const std::string_view reference = source.substr(kRegistryScheme.size());
  const std::string_view first = reference.substr(0, reference.find('/'));
  const bool is_host = first.size() < reference.size() &&
                       (first == "localhost" || first.find_first_of(".:") != std::string::npos);
  return std::string(is_host ? first : "");
}

std::string absolute_source(const std::string& source, const std::string& directory) {
  if (!is_path_source(source)) {
    return source;
  }
  const std::string_view scheme = saved_image_scheme(source);
  return cat(scheme, absolute_path(source.substr(scheme.size()), directory));
}

Result<std::string> find_registry_auth(const ImportOptions& options) {
  if (!options.source.starts_with(kRegistryScheme)) {
    if (options.creds || options.authfile) {
      return fail(Code::invalid_request, "--creds and --authfile are for docker:// sources");
    }
    return "";
  }
  const std::string host = registry_of(options.source);
  if (options.creds) {
    if (options.creds->find(':') == std::string::npos) {
      return fail(Code::invalid_request, "--creds takes USER:PASSWORD");
    }
    if (host.empty()) {
      return fail(Code::invalid_request, "--creds needs a registry: docker://HOST/NAME");
    }
    json::object logins;
    logins[host] = json::object{{"auth", to_base64(*options.creds)}};
    return as_auth_file(std::move(logins));
  }
  if (options.authfile) {
    DSEC_TRY(logins, read_logins(*options.authfile, host));
    if (logins.empty()) {
      return fail(Code::not_found, *options.authfile, " has no login for ", options.source);
    }
    return logins;
  }
  for (const std::string& path : usual_auth_files()) {
    if (access(path.c_str(), R_OK) == 0) {
      DSEC_TRY(logins, read_logins(path, host));
      if (!logins.empty()) {
        return logins;
      }
    }
  }
  return "";
}

}  // namespace dsec::cli
