#include "api/spread/asking.h"

#include "async/lanes.h"
#include "http/relay.h"
#include "http/target.h"

namespace dsec::api {

std::vector<cluster::Member> standing_members(const Call& call) {
  std::vector<cluster::Member> members = call.cluster->membership().roster()->members();
  std::erase_if(members, [](const cluster::Member& member) { return member.is_lost; });
  return members;
}

http::Message message_with(const Call& call, const http::Fields& query) {
  http::Target target{call.exchange.segments(), call.exchange.query()};
  for (const auto& field : query) {
    std::erase_if(target.query, [&](const auto& given) { return given.first == field.first; });
    target.query.push_back(field);
  }
  http::Message message = http::message_of(call.exchange);
  message.target = http::format_target(target);
  return message;
}

Task<NodeAnswer> ask_one(Call& call, cluster::Member member, http::Message message,
                         uint64_t trainer) {
  const cluster::Errand errand{.trainer = trainer};
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  const auto reply =
      co_await call.cluster->peers().call(member.id, std::move(message), errand, abandoned);
  NodeAnswer answer{member.id, member.name};
  if (reply && reply->status < 300) {
    answer.body = object_in(reply->body);
  } else {
    answer.body = Failure(reply ? cluster::error_in(*reply) : reply.error());
  }
  if (answer.is_unreachable()) {
    answer.body.error().executed = Executed::no;  // Each of these requests is harmless to repeat.
  }
  co_return answer;
}

Task<std::vector<NodeAnswer>> ask_all(Call& call, const http::Message& message, uint64_t trainer) {
  const std::vector<cluster::Member> members = standing_members(call);
  std::vector<NodeAnswer> answers(members.size());
  const std::function<Task<>(size_t)> ask = [&](size_t index) -> Task<> {
    auto asking = ask_one(call, members[index], message, trainer);
    answers[index] = co_await std::move(asking);
  };
  co_await in_lanes(members.size(), 256, ask);
  co_return answers;
}

Result<json::array> check_answers(const std::vector<NodeAnswer>& answers, bool may_lack) {
  json::array unreachable;
  for (const NodeAnswer& answer : answers) {
    if (may_lack && answer.is_unreachable()) {
      unreachable.emplace_back(answer.name);
    } else if (!answer.body) {
      return Failure(answer.body.error());
    }
  }
  return unreachable;
}

Task<Result<>> pass_on(Call& call, const http::Reply& reply) {
  const http::Head head{reply.status, "", reply.headers};
  co_return co_await call.exchange.respond(head, reply.body);
}

}  // namespace dsec::api
