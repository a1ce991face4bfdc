// Where the server is, and its key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::cli {

struct Credentials {
  std::vector<std::string> urls;  // At least one.
  std::string api_key;
};

// From client.json in `state_dir` if that is given. Else from DSEC_URL and DSEC_API_KEY, and from
// client.json in `default_state_dir` for what they leave out.
Result<Credentials> find_credentials(const std::optional<std::string>& state_dir,
                                     const std::string& default_state_dir = "/var/lib/dsec");

// Empty if unset.
std::string environment_value(const char* name);

}  // namespace dsec::cli
