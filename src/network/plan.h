// Turns what a sandbox asks for into what the gateway enforces and what its programs are told.
#pragma once

#include "network/survey.h"
#include "network/wishes.h"

namespace dsec::network {

constexpr size_t kMostRules = 256;
constexpr size_t kMostSecrets = 8;

struct Plan {
  Grant grant;
  std::vector<std::string> env;  // NAME=VALUE
  bool trusts_node = false;      // Its programs need the node's certificates,
  bool trusts_gateway = false;   // and the gateway's CA as well.
  std::vector<std::string> warnings;
};

using KnownSecrets = std::map<std::string, Result<Secret>>;

Result<Plan> make_plan(const Wishes& wishes, const NetworkPolicy& policy, const Survey& survey,
                       const KnownSecrets& secrets);

// Among the fields that never change, by its name in the API. Empty if there is none.
std::string_view first_difference(const Wishes& left, const Wishes& right);

// What makes common programs trust the certificates, with the files in `folder`.
protocol::Furnish furnishing_for(const Plan& plan, std::string_view folder,
                                 const std::string& node_trust, const std::string& authority);

}  // namespace dsec::network
