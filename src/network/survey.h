// What the node's own settings say of package servers, proxies and certificates.
#pragma once

#include "network/messages.h"
#include "network/policy.h"

namespace dsec::network {

struct Survey {
  std::map<std::string, Group> groups;  // With the config's own.
  std::string trust;                    // All certificates that the node trusts, in PEM.
  bool has_own_trust = false;           // Some are not its distribution's.
  std::string http_proxy;
  std::string https_proxy;
  std::vector<std::string> no_proxy;
  std::string failure;  // Why the tools could not be asked.
};

// Blocks, for about a second. What it cannot learn is left out.
Survey survey_node(const NetworkPolicy& policy);

// The parts that need no node.
std::map<std::string, Group> read_groups(std::string_view tools_said, const NetworkPolicy& policy);
std::vector<std::string> read_no_proxy(std::string_view list);

}  // namespace dsec::network
