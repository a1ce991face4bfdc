// A verify's fields and its answer, which hosted rollouts and logs have too.
#pragma once

#include "api/v1/command_body.h"
#include "node/verify/request.h"

namespace dsec::api::v1 {

struct VerifyBody : CommandBody {
  VerifyBody() { clock = "fair"; }

  VerifyRequest request;
  std::map<std::string, std::string> files;
  double wait_s = 120;

  Form form();
};

Result<VerifyRequest> translate(VerifyBody& body);

// Those beyond a command's. "keep" is left out, since it must be given even if it is empty.
json::object fields_of(const VerifyRequest& request);

json::object to_json(const Stepped<Verified>& result);

}  // namespace dsec::api::v1
