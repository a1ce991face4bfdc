// The network's fields, in requests and in answers.
#pragma once

#include "api/v1/routes.h"

namespace dsec::api::v1 {

struct NetworkBody {
  std::map<std::string, bool> rules;
  std::string private_network;
  std::string name;
  std::vector<network::SecretWish> secrets;
  network::SecretWish next_secret;
  bool has_recording = false;
  std::string recording;
  std::vector<std::string> recorded_hosts;
  std::string mode = "record";

  // The limits are in `defaults`.
  Form form(Defaults& defaults);
};

Field rules_field(std::map<std::string, bool>& rules);
Result<network::RuleTexts> translate(const std::map<std::string, bool>& rules);
Result<network::Wishes> translate(const NetworkBody& body, const Defaults& limits);

json::object to_json(const network::RuleTexts& rules);
json::array secrets_of(const network::Wishes& wishes);
json::value recording_of(const network::Wishes& wishes);

}  // namespace dsec::api::v1
