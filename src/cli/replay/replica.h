// The sandbox that a replay runs in. It tells the sandbox's own errors from faults around it.
#pragma once

#include "cli/api_client.h"

namespace dsec::cli {

struct Reply {
  std::optional<Error> refusal;  // An error that is the sandbox's doing. All others are failures.
  json::object answer;
};

class Replica {
 public:
  Replica(Api& api, std::string id) : api_(api), id_(std::move(id)) {}

  Api& api() const { return api_; }
  Call to(std::string method, const std::vector<std::string>& route) const;

  // Leaves the answer's body to be read from api().
  Result<std::optional<Error>> open(const Call& call);
  Result<Reply> send(const Call& call);
  // With a step of its own, so that it is safe to send again.
  Result<Reply> post(const std::vector<std::string>& route, json::object body,
                     Duration patience = Call().patience);

 private:
  Api& api_;
  const std::string id_;
};

}  // namespace dsec::cli
