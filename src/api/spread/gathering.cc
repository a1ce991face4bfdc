#include "api/spread/gathering.h"

#include "api/v1/routes.h"

namespace dsec::api {
namespace {

using cluster::NodeId;
using cluster::number_in;

std::string query_value(const Call& call, std::string_view name, std::string_view usual) {
  const auto found = std::ranges::find_if(call.exchange.query(),
                                          [&](const auto& field) { return field.first == name; });
  return std::string(found == call.exchange.query().end() ? usual : found->second);
}

// A cluster's cursor is some of NODE.CURSOR, joined by dashes.
Result<std::map<NodeId, std::string>> parse_cursor(const Call& call) {
  std::map<NodeId, std::string> cursors;
  const std::string text = query_value(call, "cursor", "0");
  for (const std::string_view part :
       text == "0" ? std::vector<std::string_view>() : split(text, '-')) {
    const auto halves = split(part, '.');
    const auto id = parse_number<NodeId>(halves.front());
    if (!id || halves.size() != 2) {
      return fail(Code::invalid_request, "\"cursor\" must be a next_cursor from an earlier page");
    }
    cursors[*id] = halves.back();
  }
  return cursors;
}

// The first node that is asked gets the caller's own text, and so says what is wrong with it.
http::Message page_request(const Call& call, const std::string& cursor, size_t listed) {
  const std::string limit = query_value(call, "limit", "100");
  const size_t most = parse_number<size_t>(limit).value_or(0);
  return message_with(call,
                      {{"cursor", cursor},
                       {"limit", listed == 0 ? limit : cat(most > listed ? most - listed : 1)}});
}

bool is_page_full(const Call& call, size_t listed) {
  return listed > 0 && listed >= parse_number<size_t>(query_value(call, "limit", "100"));
}

void add_items(json::array& all, const json::object& page, std::string_view name) {
  all.insert(all.end(), array_at(page, name).begin(), array_at(page, name).end());
}

// Node by node, so that the cursor has one place in it.
Task<Result<>> gather_pages(Call& call, std::string_view name, bool may_lack) {
  DSEC_CO_TRY(cursors, parse_cursor(call));
  const std::vector<cluster::Member> members = standing_members(call);
  json::array items;
  json::array unreachable;
  std::string next;
  for (size_t index = 0; index < members.size() && next.empty(); ++index) {
    const NodeId id = members[index].id;
    if (!cursors.empty() && id < cursors.begin()->first) {
      continue;
    }
    const std::string cursor = cursors.contains(id) ? cursors[id] : "0";
    auto asking = ask_one(call, members[index], page_request(call, cursor, items.size()));
    const NodeAnswer answer = co_await std::move(asking);
    if (may_lack && answer.is_unreachable()) {
      unreachable.emplace_back(answer.name);
      continue;
    }
    DSEC_CO_CHECK(answer.body.map([](const json::object&) {}));
    if (is_page_full(call, items.size())) {
      next = array_at(*answer.body, name).empty() ? "" : cat(id, ".0");
      continue;
    }
    add_items(items, *answer.body, name);
    const std::string own_next = text_at(*answer.body, "next_cursor");
    next = own_next.empty() ? "" : cat(id, '.', own_next);
  }
  json::object page;
  page[name] = std::move(items);
  page["next_cursor"] = next.empty() ? json::value() : json::value(next);
  if (may_lack) {
    page["unreachable_nodes"] = std::move(unreachable);
  }
  co_return co_await call.answer(200, std::move(page));
}

Task<Result<>> gather_sandboxes(Call& call) { return gather_pages(call, "sandboxes", true); }
Task<Result<>> gather_audits(Call& call) { return gather_pages(call, "audits", false); }

void add_numbers(json::object& total, const json::object& more,
                 std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const json::value* value = more.if_contains(name); value != nullptr && value->is_int64()) {
      total[name] = number_in(total, name) + value->get_int64();
    }
  }
}

// Of answers that describe a job, or a change to one.
Task<Result<>> answer_merged(Call& call, const std::vector<NodeAnswer>& answers, bool may_lack) {
  DSEC_CO_TRY(unreachable, check_answers(answers, may_lack));
  json::object merged;
  for (const NodeAnswer& answer : answers) {
    const json::object fields = answer.body.value_or(json::object());
    add_numbers(merged, fields, {"running", "paused", "sandboxes", "changed", "reclaimed_bytes"});
    for (const auto& [name, value] : fields) {
      if (merged[name].is_null()) {
        merged[name] = value;
      }
    }
  }
  if (merged.empty()) {
    co_return co_await call.answer_empty();
  }
  if (may_lack) {
    merged["unreachable_nodes"] = std::move(unreachable);
  }
  co_return co_await call.answer(200, std::move(merged));
}

template <bool kMayLack>
Task<Result<>> gather_job(Call& call) {
  http::Message message = message_with(call, {});
  DSEC_CO_TRY(body, co_await call.exchange.read_all(kMiB));
  message.body = std::move(body);
  const std::vector<NodeAnswer> answers = co_await ask_all(call, message);
  co_return co_await answer_merged(call, answers, kMayLack);
}

// This node numbers the trainer, and the others take its number.
Task<Result<>> gather_lease(Call& call) {
  http::Message message = message_with(call, {});
  DSEC_CO_TRY(body, co_await call.exchange.read_all(kMiB));
  message.body = std::move(body);
  auto asking = ask_one(call, {.id = call.cluster->membership().self()}, message);
  const NodeAnswer own = co_await std::move(asking);
  DSEC_CO_CHECK(own.body);
  const auto trainer = static_cast<uint64_t>(number_in(object_at(*own.body, "lease"), "trainer"));
  const std::vector<NodeAnswer> answers = co_await ask_all(call, message, trainer);
  co_return co_await answer_merged(call, answers, true);
}

Task<Result<>> gather_trajectories(Call& call) {
  DSEC_CO_CHECK(v1::job_of(call));
  bool has_begun = false;
  const cluster::Peers::PieceSink sink = [&](std::string_view piece) -> Task<Result<>> {
    if (!std::exchange(has_begun, true)) {
      DSEC_CO_CHECK(co_await call.begin_lines());
    }
    co_return co_await call.exchange.write(piece);
  };
  const std::vector<cluster::Member> members = standing_members(call);
  for (const cluster::Member& member : members) {
    auto streaming = call.cluster->peers().stream(member.id, message_with(call, {}), sink);
    DSEC_CO_CHECK(co_await std::move(streaming));
  }
  co_return co_await call.exchange.finish();
}

Task<Result<>> gather_one_rollout(Call& call) {
  const http::Message message = message_with(call, {});
  std::vector<NodeAnswer> answers = co_await ask_all(call, message);
  // One that was submitted again after a loss is also where it failed.
  const auto rank = [](const NodeAnswer& answer) {
    if (!answer.body) {
      return answer.body.error().code == Code::not_found ? 0 : 1;
    }
    return object_at(*answer.body, "error").empty() ? 3 : 2;
  };
  const auto best = std::ranges::max_element(answers, {}, rank);
  DSEC_CO_TRY(rollout,
              best == answers.end() ? fail(Code::node_unavailable, "no node is up") : best->body);
  co_return co_await call.answer(200, std::move(rollout));
}

// Nodes' clocks differ, so the cursor has a place for each.
Task<Result<json::object>> collect_once(Call& call, std::map<NodeId, std::string>& cursors) {
  json::array rollouts;
  int64_t pending = 0;
  const std::vector<cluster::Member> members = standing_members(call);
  for (const cluster::Member& member : members) {
    const std::string cursor = cursors.contains(member.id) ? cursors[member.id] : "0";
    const std::string limit = query_value(call, "limit", "100");
    const size_t most = parse_number<size_t>(limit).value_or(0);
    const std::string left =
        rollouts.empty() ? limit : cat(most > rollouts.size() ? most - rollouts.size() : 1);
    auto asking = ask_one(
        call, member, message_with(call, {{"cursor", cursor}, {"limit", left}, {"wait_s", "0"}}));
    const NodeAnswer answer = co_await std::move(asking);
    DSEC_CO_CHECK(answer.body.map([](const json::object&) {}));
    pending += number_in(*answer.body, "pending");
    if (!is_page_full(call, rollouts.size()) && !array_at(*answer.body, "rollouts").empty()) {
      add_items(rollouts, *answer.body, "rollouts");
      cursors[member.id] = text_at(*answer.body, "next_cursor");
    }
  }
  std::string next;
  for (const auto& [id, cursor] : cursors) {
    next += cat(next.empty() ? "" : "-", id, '.', cursor);
  }
  json::object page;
  page["next_cursor"] = next.empty() ? "0" : next;
  page["pending"] = pending;
  json::array& lost = page["lost_nodes"].emplace_array();
  for (const cluster::Member& member : call.cluster->membership().roster()->members()) {
    if (member.is_lost) {
      lost.emplace_back(member.name);
    }
  }
  page["rollouts"] = std::move(rollouts);
  co_return page;
}

Task<Result<>> gather_rollouts(Call& call) {
  DSEC_CO_TRY(wait, v1::wait_of_collect(call));
  DSEC_CO_TRY(cursors, parse_cursor(call));
  for (const Deadline deadline = after(wait); true;) {
    DSEC_CO_TRY(page, co_await collect_once(call, cursors));
    if (!array_at(page, "rollouts").empty() || number_in(page, "pending") == 0 ||
        Clock::now() >= deadline || call.exchange.client_gone()) {
      co_return co_await call.answer(200, std::move(page));
    }
    co_await sleep_for(std::min<Duration>(200ms, deadline - Clock::now()));
  }
}

struct GatheredRoute {
  std::string_view method;
  std::string_view path;
  Gathering gather;
};

constexpr GatheredRoute kGathered[] = {
    {"GET", "/v1/sandboxes", gather_sandboxes},
    {"GET", "/v1/jobs/{job}", gather_job<true>},
    {"DELETE", "/v1/jobs/{job}", gather_job<false>},
    {"POST", "/v1/jobs/{job}/pause", gather_job<false>},
    {"POST", "/v1/jobs/{job}/resume", gather_job<false>},
    {"PUT", "/v1/jobs/{job}/lease", gather_lease},
    {"DELETE", "/v1/jobs/{job}/lease", gather_job<false>},
    {"PUT", "/v1/jobs/{job}/model", gather_job<false>},
    {"DELETE", "/v1/jobs/{job}/model", gather_job<false>},
    {"GET", "/v1/jobs/{job}/trajectory", gather_trajectories},
    {"GET", "/v1/jobs/{job}/audit", gather_audits},
    {"GET", "/v1/jobs/{job}/rollouts", gather_rollouts},
    {"GET", "/v1/jobs/{job}/rollouts/{key}", gather_one_rollout},
};

}  // namespace

Gathering gathering_for(const Route& route) {
  for (const GatheredRoute& gathered : kGathered) {
    if (gathered.method == route.method && gathered.path == route.path) {
      return gathered.gather;
    }
  }
  return nullptr;
}

}  // namespace dsec::api
