// What a server needs to know of the user's side of an import: full paths, and registry logins.
#pragma once

#include "cli/commands.h"

namespace dsec::cli {

constexpr std::string_view kRegistryScheme = "docker://";
constexpr std::string_view kDaemonScheme = "docker-daemon:";
constexpr std::string_view kBuiltinScheme = "builtin:";

Result<std::string> current_folder();

// The "oci:" or the like in front of a saved image's path. Empty if there is none.
std::string_view saved_image_scheme(std::string_view source);

// Whether it is a path, with or without such a scheme.
bool is_path_source(std::string_view source);

// The host of a docker:// source. Empty for other sources, and if the server is left to choose.
std::string registry_of(std::string_view source);

// The source with a relative path in it made absolute from `directory`.
std::string absolute_source(const std::string& source, const std::string& directory);

// The text of a containers-auth.json with the user's logins: if the source names its registry,
// those for that registry alone. Empty if there are none, but not_found if --authfile has none.
Result<std::string> find_registry_auth(const ImportOptions& options);

}  // namespace dsec::cli
