// The operator's network settings.
#pragma once

#include <map>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec::network {

struct Group {
  std::vector<std::string> hosts;  // Rules that name no group.
  std::string mirror;
};

struct ConfiguredSecret {
  std::string host;
  std::string header = "Authorization";
  std::string value_env;
  std::string value_file;
};

struct NetworkPolicy {
  std::vector<std::string> allow_private;
  std::string proxy;  // Empty: as the server's environment says. "none": none.
  std::vector<std::string> no_proxy;
  std::string ca_file;
  uint32_t max_connections = 256;
  uint64_t max_recorded_bytes = 10 * kGiB;
  std::map<std::string, Group> groups;
  std::map<std::string, ConfiguredSecret> secrets;
};

Result<> check_policy(const NetworkPolicy& policy);

}  // namespace dsec::network
