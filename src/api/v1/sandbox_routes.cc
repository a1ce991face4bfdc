// Creating, finding and deleting sandboxes.
#include <boost/json/value.hpp>
#include <cmath>

#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "image/bounds.h"

namespace dsec::api::v1 {
namespace {

constexpr size_t kMostLabels = 64;

struct CreateBody {
  Defaults limits;
  std::string image;
  std::vector<std::string> layers;
  std::string backend = "container";
  int64_t memory_request_mb = 0;
  double wait_s = 120;
  std::map<std::string, std::string> env;
  std::string workdir;
  std::string init_user;
  std::map<std::string, bool> network_rules;
  std::string qos = "latency";
  std::string job;
  std::map<std::string, std::string> labels;
  std::string key;

  Form form() {
    return {
        {"image", &image, "NAME or NAME@DIGEST.", kImageName, kRequired},
        {"layers", &layers, "Names, stacked on the image in order.", {0, 64 * kKiB}},
        {.name = "backend",
         .target = &backend,
         .help = "The kind of sandbox.",
         .one_of = "container"},
        {"memory_limit_mb", &limits.memory_limit_mb, "The hard limit.", kMemoryRange},
        {"memory_request_mb",
         &memory_request_mb,
         "What admission reserves.",
         {0, kMemoryRange.most}},
        {"cpu_cores_limit", &limits.cpu_cores_limit, "May be a fraction.", kCpuRange},
        {"disk_limit_mb", &limits.disk_limit_mb, "For changed files.", kDiskRange},
        {"pids_limit", &limits.pids_limit, "Processes and threads.", kPidsRange},
        {"ttl_running_stop", &limits.ttl_running_stop, "Idle seconds; 0 is never.", kTtlRange},
        {"wait_s", &wait_s, "How long to wait for room, or for the image.", {0, 86400}},
        {"env", &env, "Added to the image's ENV.", kEnvSize},
        {"workdir", &workdir, "Overrides the image's WORKDIR. Absolute.", kPath},
        {"init_user", &init_user, "Overrides the image's USER.", kName},
        {"network_rules", &network_rules, "No rule opens anything so far.", {0, 64 * kKiB}},
        {.name = "qos", .target = &qos, .help = "The CPU class.", .one_of = "latency batch"},
        {"job", &job, "For acting on many at once.", kName},
        {"labels", &labels, "Up to 64, for finding it.", {0, 16 * kKiB}},
        {"key", &key, "Get or create: one sandbox for each job and key.", kName},
    };
  }
};

uint64_t in_thousandths(double number) {
  return static_cast<uint64_t>(std::ceil(number * 1000 - 1e-6));
}

Result<CreateRequest> translate(const CreateBody& body) {
  const Defaults& limits = body.limits;
  if (body.memory_request_mb > limits.memory_limit_mb) {
    return fail(Code::invalid_request, "\"memory_request_mb\" must be at most memory_limit_mb, ",
                limits.memory_limit_mb);
  }
  if (!body.workdir.empty() && !body.workdir.starts_with('/')) {
    return fail(Code::invalid_request, "\"workdir\" must be an absolute path");
  }
  if (body.labels.size() > kMostLabels) {
    return fail(Code::invalid_request, "\"labels\" may have ", kMostLabels, " entries");
  }
  if (body.layers.size() >= image::kMaxLayers) {
    return fail(Code::too_large, "\"layers\" may have ", image::kMaxLayers - 1, " entries");
  }
  Description description{
      .shape = {body.image, as_entries(body.env), body.workdir, body.init_user,
                static_cast<uint64_t>(limits.memory_limit_mb),
                static_cast<uint64_t>(body.memory_request_mb),
                in_thousandths(limits.cpu_cores_limit), static_cast<uint64_t>(limits.disk_limit_mb),
                static_cast<uint64_t>(limits.pids_limit), body.layers},
      .backend = body.backend,
      .labels = as_entries(body.labels),
      .qos = body.qos == "batch" ? Qos::batch : Qos::latency,
      .idle_ttl_ms = in_thousandths(limits.ttl_running_stop),
  };
  for (const auto& [rule, allowed] : body.network_rules) {
    if (allowed && description.warnings.empty()) {
      description.warnings.push_back(cat("network rule ", quote(rule), " opens nothing: in this ",
                                         "version a sandbox has only its own loopback"));
    }
  }
  return CreateRequest{std::move(description), body.job, body.key, from_seconds(body.wait_s)};
}

json::object view(const Call& call, const Record& record) {
  return to_json(SandboxView{record, call.node.options().name});
}

Task<Result<>> create(Call& call) {
  CreateBody body{call.node.options().defaults};
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(request, translate(body));
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  DSEC_CO_TRY(created, co_await call.node.sandboxes().create(request, abandoned));
  co_return co_await call.answer(created.existed ? 200 : 201, view(call, created.sandbox->record));
}

struct ListQuery {
  ListFilter filter;
  std::string state = "running";
  int64_t limit = 100;
  std::string cursor = "0";

  Form form() {
    return {
        {"job", &filter.job, "Only this job's.", kName},
        {"key", &filter.key, "Only with this key.", kName},
        {.name = "state",
         .target = &state,
         .help = "Live ones by default.",
         .one_of = "starting running stopped lost all"},
        {"label", &filter.labels, "NAME=VALUE; all must match.", {0, 16 * kKiB}},
        {"limit", &limit, "The page's length.", {1, 1000}},
        {"cursor", &cursor, "The last page's next_cursor.", kName},
    };
  }
};

Result<ListFilter> translate(const ListQuery& query) {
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
  for (const State state : {State::starting, State::running, State::stopped, State::lost}) {
    if (name_of(state) == query.state) {
      filter.state = state;
    }
  }
  filter.after_serial = *serial;
  filter.limit = static_cast<size_t>(query.limit) + 1;  // One more shows whether a page follows.
  return filter;
}

Task<Result<>> list(Call& call) {
  ListQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(filter, translate(query));
  DSEC_CO_TRY(records, co_await call.node.sandboxes().list(filter));
  json::object page;
  page["next_cursor"] = nullptr;
  if (records.size() == filter.limit) {
    records.pop_back();
    page["next_cursor"] = cat(records.back().serial);
  }
  json::array& sandboxes = page["sandboxes"].emplace_array();
  for (const Record& record : records) {
    sandboxes.push_back(view(call, record));
  }
  co_return co_await call.answer(200, std::move(page));
}

Task<Result<>> describe(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  co_return co_await call.answer(200, view(call, sandbox->record));
}

Task<Result<>> remove(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_CHECK(co_await call.node.sandboxes().stop(sandbox, StopReason::deleted));
  co_return co_await call.answer_empty();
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
  DSEC_CO_TRY(taken, co_await call.node.snapshots().take(sandbox, body.request, body.step));
  co_return co_await call.answer(201, to_json(taken));
}

Task<Result<>> remove_job(Call& call) {
  DSEC_CO_CHECK(co_await call.node.sandboxes().stop_job(call.parameters[0]));
  co_return co_await call.answer_empty();
}

constexpr Route kRoutes[] = {
    {"POST", "/v1/sandboxes", create, "Create a sandbox", 201, "Sandbox", form_of<CreateBody>},
    {"GET", "/v1/sandboxes", list, "List sandboxes", 200, "Sandboxes", nullptr, form_of<ListQuery>},
    {"GET", "/v1/sandboxes/{id}", describe, "Describe a sandbox", 200, "Sandbox"},
    {"DELETE", "/v1/sandboxes/{id}", remove, "Delete a sandbox"},
    {"POST", "/v1/sandboxes/{id}/snapshot", snapshot, "Store a sandbox's files as an image", 201,
     "Snapshot", form_of<SnapshotBody>},
    {"DELETE", "/v1/jobs/{job}", remove_job, "Delete every sandbox of a job"},
};

}  // namespace

std::span<const Route> sandbox_routes() { return kRoutes; }

}  // namespace dsec::api::v1
