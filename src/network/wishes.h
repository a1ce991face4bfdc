// What a create asks of the network. Stored in wire form.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::network {

struct SecretWish {
  std::string name;  // Of one in the config. Then the rest is empty.
  std::string host;
  std::string header;
  std::string value;  // Not in the wire form, so it reaches neither the database nor a log.
  DSEC_WIRE(name, host, header)
};

// As they were written.
struct RuleTexts {
  std::vector<std::string> allowed;
  std::vector<std::string> denied;
  DSEC_WIRE(allowed, denied)
};

struct Wishes {
  RuleTexts rules;
  std::vector<SecretWish> secrets;
  std::string recording;
  std::vector<std::string> recorded_hosts;  // None: all.
  bool replay_only = false;
  std::string private_network;
  std::string private_name;
  uint64_t kilobits_per_second = 0;  // Zero: no limit.
  uint32_t connections_per_second = 0;
  // The node sets these two. A sandbox that has had a link keeps it, to see what is denied.
  uint32_t private_address = 0;
  bool has_link = false;
  DSEC_WIRE(rules, secrets, recording, recorded_hosts, replay_only, private_network, private_name,
            kilobits_per_second, connections_per_second, private_address, has_link)

  bool is_blank() const {
    return rules.allowed.empty() && rules.denied.empty() && secrets.empty() && recording.empty();
  }
};

}  // namespace dsec::network
