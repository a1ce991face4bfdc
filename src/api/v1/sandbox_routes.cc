// Creating, finding and deleting sandboxes.
#include <boost/json/value.hpp>
#include <cmath>

#include "api/spread/asking.h"
#include "api/v1/answers.h"
#include "api/v1/create_body.h"
#include "node/durable/durables.h"
#include "node/expiry.h"

namespace dsec::api::v1 {
namespace {

Task<Result<>> create(Call& call) {
  CreateBody body{call.node.options().defaults};
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(request, translate(call, body));
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  DSEC_CO_TRY(created, co_await call.node.sandboxes().create(request, abandoned));
  co_return co_await call.answer(created.existed ? 200 : 201,
                                 view(call.node, created.sandbox->record));
}

struct ListQuery {
  ListFilter filter;
  std::string state;
  int64_t limit = 100;
  std::string cursor = "0";

  Form form() {
    return {
        {"job", &filter.job, "Only this job's.", kName},
        {"key", &filter.key, "Only with this key.", kName},
        {.name = "state",
         .target = &state,
         .help = "Live ones by default.",
         .one_of = "starting running paused stopped lost all"},
        {"label", &filter.labels, "NAME=VALUE; all must match.", {0, 16 * kKiB}},
        {"limit", &limit, "The page's length.", {1, 1000}},
        {"cursor", &cursor, "The last page's next_cursor.", kName},
    };
  }
};

Result<ListFilter> filter_for(const ListQuery& query) {
  ListFilter filter = query.filter;
  const auto serial = parse_number<int64_t>(query.cursor);
  if (!serial) {
    return fail(Code::invalid_request, "\"cursor\" must be a next_cursor from an earlier page");
  }
  for (const std::string& label : filter.labels) {
    if (label.find('=') == std::string::npos) {
      return fail(Code::invalid_request, "\"label\" must have the form NAME=VALUE, not ",
                  quote(label));
    }
  }
  for (const State state :
       {State::starting, State::running, State::paused, State::stopped, State::lost}) {
    if (name_of(state) == query.state) {
      filter.state = state;
    }
  }
  filter.live = query.state.empty();
  filter.after_serial = *serial;
  filter.limit = static_cast<size_t>(query.limit) + 1;  // One more shows whether a page follows.
  return filter;
}

Task<Result<>> list_sandboxes(Call& call) {
  ListQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(filter, filter_for(query));
  filter.project = call.caller.project;
  if (filter.job) {
    DSEC_CO_CHECK(check_job_name(*filter.job));
    filter.job = call.job(*filter.job);
  }
  DSEC_CO_TRY(records, co_await call.node.sandboxes().list(filter));
  json::object page;
  page["next_cursor"] = nullptr;
  if (records.size() == filter.limit) {
    records.pop_back();
    page["next_cursor"] = cat(records.back().serial);
  }
  json::array& sandboxes = page["sandboxes"].emplace_array();
  for (const Record& record : records) {
    sandboxes.push_back(view(call.node, record));
  }
  co_return co_await call.answer(200, std::move(page));
}

Task<Result<>> describe_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  co_return co_await call.answer(200, view(call.node, sandbox->record));
}

// Its caller may never have heard of the sandbox that has taken its place.
Task<Result<>> remove_successor(Call& call, SandboxPtr sandbox) {
  const auto id = co_await call.cluster->mover().resume(sandbox->record);
  if (!id) {
    // If it cannot be resumed without its caller, it is live nowhere.
    co_return traits(id.error().code).retryable ? Failure(id.error()) : ok();
  }
  http::Message message = message_with(call, {});
  message.target = "/v1/sandboxes/" + *id;
  const cluster::NodeId node = parse_number<cluster::NodeId>(id->substr(16), 16).value_or(0);
  auto asking = ask_one(call, {.id = node}, message);
  const NodeAnswer answer = co_await std::move(asking);
  co_return answer.body.map([](const json::object&) {});
}

Task<Result<>> remove(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_CHECK(co_await call.node.sandboxes().stop(sandbox, StopReason::deleted));
  if (sandbox->record.stop_reason == StopReason::moved && !sandbox->record.key.empty() &&
      call.cluster != nullptr) {
    DSEC_CO_CHECK(co_await remove_successor(call, sandbox));
  }
  if (call.cluster != nullptr && sandbox->record.description.durable &&
      !sandbox->record.was_cut_off()) {
    DSEC_CO_CHECK(co_await call.cluster->durables().ship(sandbox));
  }
  co_await call.node.quotas().until_known(auth::project_of(sandbox->record.job));
  co_return co_await call.answer_empty();
}

struct LifetimeBody {
  double lifetime_s = NAN;
  std::string lifetime_end;
  double ttl_paused_stop = NAN;

  Form form() {
    Form fields = lifetime_fields(lifetime_s, lifetime_end);
    fields.push_back({"ttl_paused_stop", &ttl_paused_stop, "As at create.", kTtlRange});
    return fields;
  }
};

Task<Result<>> change_lifetime(Call& call) {
  LifetimeBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const auto if_given = [](double seconds) {
    return std::isnan(seconds) ? std::nullopt : std::optional(in_thousandths(seconds));
  };
  const NewTimes times{
      if_given(body.lifetime_s),
      body.lifetime_end.empty() ? std::nullopt : std::optional(body.lifetime_end == "pause"),
      if_given(body.ttl_paused_stop)};
  DSEC_CO_CHECK(co_await call.node.expiry().retime(sandbox, times));
  co_return co_await call.answer(200, view(call.node, sandbox->record));
}

struct SnapshotBody {
  SnapshotRequest request;
  std::string step;

  Form form() {
    return {
        {"name", &request.name, "What creates will call it.", kImageName, kRequired},
        {"replace", &request.replace, "Let the name change its content."},
        {"exclude", &request.exclude, "Absolute globs of changes to leave out.", {0, 64 * kKiB}},
        {"keep_traces", &request.keep_traces, "Keep shell history and logs."},
        step_field(step),
    };
  }
};

Task<Result<>> snapshot(Call& call) {
  SnapshotBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  const Step step = call.step(body.step);
  DSEC_CO_TRY(taken, co_await call.node.snapshots().take(sandbox, body.request, step));
  co_return co_await call.answer(201, to_json(taken));
}

constexpr Route kSandboxRoutes[] = {
    {"POST", "/v1/sandboxes", create, "Create a sandbox", 201, "Sandbox", form_of<CreateBody>},
    {"GET", "/v1/sandboxes", list_sandboxes, "List sandboxes", 200, "Sandboxes", nullptr,
     form_of<ListQuery>},
    {"GET", "/v1/sandboxes/{id}", describe_sandbox, "Describe a sandbox", 200, "Sandbox"},
    {"DELETE", "/v1/sandboxes/{id}", remove, "Delete a sandbox"},
    {"PUT", "/v1/sandboxes/{id}/lifetime", change_lifetime, "Change how long it may live", 200,
     "Sandbox", form_of<LifetimeBody>},
    {"POST", "/v1/sandboxes/{id}/snapshot", snapshot, "Store a sandbox's files as an image", 201,
     "Snapshot", form_of<SnapshotBody>},
};

}  // namespace

Result<cluster::Order> order_of_create(const Call& call, std::string_view body) {
  CreateBody fields{call.node.options().defaults};
  DSEC_CHECK(fill_from_json(fields.form(), body));
  DSEC_TRY(request, translate(call, fields));
  return cluster::order_for(request.description, request.job, request.key, request.wait);
}

std::span<const Route> sandbox_routes() { return kSandboxRoutes; }

}  // namespace dsec::api::v1
