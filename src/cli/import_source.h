// What a server needs to know of the user's side of an import: full paths, and registry logins.
#pragma once

#include "cli/commands.h"

namespace dsec::cli {

// The source with a relative path in it made absolute from `directory`.
std::string absolute_source(const std::string& source, const std::string& directory);

// The text of a containers-auth.json with the user's logins: if the source names its registry,
// those for that registry alone. Empty if there are none.
Result<std::string> find_registry_auth(const ImportOptions& options);

}  // namespace dsec::cli
