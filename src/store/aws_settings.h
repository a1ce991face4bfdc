// Settings from the variables and files that AWS's own tools read. No service is asked for any.
#pragma once

#include <map>
#include <optional>

#include "store/object_store.h"

namespace dsec::store {

using Profile = std::map<std::string, std::string>;

// The settings under [section] in the text of ~/.aws/credentials or ~/.aws/config.
std::optional<Profile> parse_profile(std::string_view text, std::string_view section);

// Fills what is empty: from the variables, and then from the profile.
Result<> fill_from_aws_settings(StoreAddress& address);

}  // namespace dsec::store
