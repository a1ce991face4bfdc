// Sends a caller's request to several nodes, each to answer for itself.
#pragma once

#include "api/route.h"
#include "cluster/cluster.h"

namespace dsec::api {

struct NodeAnswer {
  cluster::NodeId id = 0;
  std::string name;
  Result<json::object> body;  // Empty for a 204.

  bool is_unreachable() const { return !body && body.error().code == Code::node_unavailable; }
};

// The nodes that are not lost, by id.
std::vector<cluster::Member> standing_members(const Call& call);

// The call as it came, without its body, and with these in place of the same fields of its query.
http::Message message_with(const Call& call, const http::Fields& query);

Task<NodeAnswer> ask_one(Call& call, cluster::Member member, http::Message message,
                         uint64_t trainer = 0);
Task<std::vector<NodeAnswer>> ask_all(Call& call, const http::Message& message,
                                      uint64_t trainer = 0);

// Fails with the first node's error. If `may_lack`, one that does not answer is only named.
Result<json::array> check_answers(const std::vector<NodeAnswer>& answers, bool may_lack);

Task<Result<>> pass_on(Call& call, const http::Reply& reply);

}  // namespace dsec::api
