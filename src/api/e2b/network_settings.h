// E2B's network settings as rules and secrets, and back.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b {

struct NetworkSettings {
  json::object rules;
  json::array secrets;
  bool has_public_ports = true;
};

Result<NetworkSettings> read_network(json::object network, bool allows_internet);

// From /v1's network_rules.
json::object network_view(const json::object& rules);

}  // namespace dsec::api::e2b
