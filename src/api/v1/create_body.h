// The fields of a create.
#pragma once

#include "api/v1/network_body.h"

namespace dsec::api::v1 {

struct CreateBody {
  Defaults limits;
  std::string image;
  std::vector<std::string> layers;
  std::string backend;
  std::string isolation;
  bool dax = false;
  std::string firmware = "auto";
  bool agent = true;
  int64_t memory_request_mb = 0;
  double wait_s = 120;
  double lifetime_s = 0;
  std::string lifetime_end = "stop";
  std::map<std::string, std::string> env;
  std::string workdir;
  std::string init_user;
  NetworkBody network;
  audit::Rules audit_rules;
  std::string qos = "latency";
  std::string job;
  std::map<std::string, std::string> labels;
  std::string key;
  Switch durable;
  std::map<std::string, std::string> node_labels;

  Form form();
};

Form lifetime_fields(double& seconds, std::string& end);

Result<CreateRequest> translate(const Call& call, const CreateBody& body);

// One machine has only its own. A cluster's placement has seen to it.
Result<> check_node_labels(const Call& call, const std::vector<std::string>& labels);

// Rounded up, so that no small limit becomes none.
uint64_t in_thousandths(double number);

}  // namespace dsec::api::v1
