// Projects, their quotas, and what they have used.
#include <cmath>

#include "api/spread/asking.h"
#include "api/v1/answers.h"
#include "api/v1/create_body.h"
#include "http/target.h"
#include "node/network/networks.h"

namespace dsec::api::v1 {
namespace {

json::object project_json(const auth::Project& project) {
  return {
      {"name", auth::shown_project(project.name)},
      {"created_at", project.name.empty() ? json::value()
                                          : timestamp(static_cast<int64_t>(project.created_at_ms))},
      {"max_sandboxes", project.quota.most.sandboxes},
      {"max_cpu_cores", thousandths(project.quota.most.cpu_millis)},
      {"max_memory_mb", project.quota.most.memory_mb},
      {"max_creates_per_s", thousandths(project.quota.creates_per_1000_s)}};
}

// Below zero: not given.
struct QuotaBody {
  int64_t sandboxes = -1;
  double cpu_cores = -1;
  int64_t memory_mb = -1;
  double creates_per_s = -1;

  Form form() {
    return {
        {"max_sandboxes", &sandboxes, "Live at once; 0 is no quota.", {0, 1e9}},
        {"max_cpu_cores", &cpu_cores, "The sum of their cpu_cores_limit.", {0, 1e9}},
        {"max_memory_mb", &memory_mb, "The sum of their memory_limit_mb.", {0, 1e12}},
        {"max_creates_per_s", &creates_per_s, "With a burst of one second's.", {0, 1e6}},
    };
  }

  void apply_to(auth::Quota& quota) const {
    quota.most.sandboxes = sandboxes < 0 ? quota.most.sandboxes : static_cast<uint64_t>(sandboxes);
    quota.most.cpu_millis = cpu_cores < 0 ? quota.most.cpu_millis : in_thousandths(cpu_cores);
    quota.most.memory_mb = memory_mb < 0 ? quota.most.memory_mb : static_cast<uint64_t>(memory_mb);
    quota.creates_per_1000_s =
        creates_per_s < 0 ? quota.creates_per_1000_s : in_thousandths(creates_per_s);
  }
};

struct ProjectBody : QuotaBody {
  std::string name;

  Form form() {
    Form all = QuotaBody::form();
    all.insert(all.begin(),
               Field{"name", &name, "With those above it: team/evals.", {1, 400}, kRequired});
    return all;
  }
};

Result<auth::Project> named_project(Call& call) {
  DSEC_TRY(name, auth::parse_project(call.parameters[0]));
  return call.node.directory().find_project(call.caller, name);
}

Task<Result<>> create_project(Call& call) {
  ProjectBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(name, auth::parse_project(body.name));
  auth::Quota quota;
  body.apply_to(quota);
  DSEC_CO_TRY(project, co_await call.node.directory().create_project(call.caller, name, quota));
  co_return co_await call.answer(201, project_json(project));
}

Task<Result<>> list_projects(Call& call) {
  json::object answer;
  json::array& listed = answer["projects"].emplace_array();
  for (const auto& [name, project] : call.node.directory().projects()) {
    if (auth::is_within(name, call.caller.project)) {
      listed.push_back(project_json(project));
    }
  }
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> describe_project(Call& call) {
  DSEC_CO_TRY(project, named_project(call));
  co_return co_await call.answer(200, project_json(project));
}

Task<Result<>> set_quota(Call& call) {
  QuotaBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(name, auth::parse_project(call.parameters[0]));
  const std::function<void(auth::Quota&)> change = [&](auth::Quota& quota) {
    body.apply_to(quota);
  };
  DSEC_CO_TRY(project, co_await call.node.directory().change_quota(call.caller, name, change));
  co_return co_await call.answer(200, project_json(project));
}

struct Figure {
  std::string_view name;
  uint64_t Use::* part;
  uint64_t per_unit;
};

constexpr Figure kFigures[] = {
    {"live_sandboxes", &Use::live_sandboxes, 1},
    {"creates", &Use::creates, 1},
    {"sandbox_s", &Use::sandbox_ms, 1000},
    {"cpu_limit_core_s", &Use::cpu_limit_core_ms, 1000},
    {"memory_limit_mb_s", &Use::memory_limit_mb_ms, 1000},
    {"commands", &Use::commands, 1},
    {"fncalls", &Use::fncalls, 1},
    {"cpu_s", &Use::cpu_us, 1'000'000},
};

json::object figures_json(const Use& use) {
  json::object figures;
  for (const Figure& figure : kFigures) {
    const uint64_t count = use.*figure.part;
    figures[figure.name] =
        figure.per_unit == 1 ? json::value(count) : thousandths(count / (figure.per_unit / 1000));
  }
  return figures;
}

void add_node_uses(const json::object& answer, std::map<std::string, Use>& uses) {
  for (const json::value& job : array_at(answer, "jobs")) {
    const json::object& fields = job.as_object();
    const std::string project = auth::parse_project(text_at(fields, "project")).value_or("");
    Use& use = uses[auth::scope_job(project, text_at(fields, "job"))];
    for (const Figure& figure : kFigures) {
      const double number = fields.at(figure.name).to_number<double>();
      use.*figure.part +=
          static_cast<uint64_t>(std::round(number * static_cast<double>(figure.per_unit)));
    }
  }
}

struct Uses {
  std::map<std::string, Use> by_job;
  json::array unreachable;
};

Task<Result<Uses>> uses_of(Call& call, std::string project, int64_t days, bool may_lack) {
  Uses uses;
  if (call.cluster == nullptr || call.errand) {
    DSEC_CO_TRY(own, co_await call.node.accounts().read(project, days));
    uses.by_job = std::move(own);
    co_return uses;
  }
  http::Message message = message_with(call, {});
  message.method = "GET";
  message.target =
      http::format_target({{"v1", "projects", std::string(auth::shown_project(project)), "usage"},
                           {{"days", cat(days)}}});
  const std::vector<NodeAnswer> answers = co_await ask_all(call, message);
  DSEC_CO_TRY(unreachable, check_answers(answers, may_lack));
  uses.unreachable = std::move(unreachable);
  for (const NodeAnswer& answer : answers) {
    add_node_uses(answer.body.value_or(json::object()), uses.by_job);
  }
  co_return uses;
}

struct DaysQuery {
  int64_t days = 30;

  Form form() { return {{"days", &days, "How many UTC days, today included.", {1, kDaysOfUse}}}; }
};

Task<Result<>> project_usage(Call& call) {
  DaysQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(project, named_project(call));
  DSEC_CO_TRY(uses, co_await uses_of(call, project.name, query.days, true));
  Use total;
  json::array jobs;
  for (const auto& [scoped, use] : uses.by_job) {
    const auth::Scoped job = auth::split_job(scoped);
    json::object& fields = jobs.emplace_back(figures_json(use)).as_object();
    fields["project"] = auth::shown_project(job.project);
    fields["job"] = job.name.empty() ? json::value() : text(job.name);
    total += use;
  }
  json::object answer;
  answer["total"] = figures_json(total);
  answer["jobs"] = std::move(jobs);
  answer["unreachable_nodes"] = std::move(uses.unreachable);
  co_return co_await call.answer(200, std::move(answer));
}

// What it still has, in words. Empty if nothing.
Task<Result<std::string>> belongings_of(Call& call, std::string project) {
  DSEC_CO_TRY(uses, co_await uses_of(call, project, 1, false));
  if (std::ranges::any_of(uses.by_job,
                          [](const auto& job) { return job.second.live_sandboxes > 0; })) {
    co_return "live sandboxes";
  }
  for (const auto& [name, settings] : call.node.jobs().all_settings()) {
    if (const auth::Scoped job = auth::split_job(name); job.project == project) {
      co_return cat("the job ", quote(job.name), ", with a lease or a model");
    }
  }
  DSEC_CO_TRY(catalog, co_await call.node.images().list());
  for (const ImagePtr& image : catalog.images) {
    if (const auth::Scoped name = auth::split_image(image->name); name.project == project) {
      co_return "the image " + quote(name.name);
    }
  }
  DSEC_CO_TRY(recordings, co_await call.node.networks().recordings());
  for (const network::RecordingSummary& recording : recordings) {
    if (const auto name = auth::shown_recording(recording.name);
        auth::scope_recording(project, name) == recording.name) {
      co_return "the recording " + quote(name);
    }
  }
  co_return "";
}

Task<Result<>> remove_project(Call& call) {
  DSEC_CO_TRY(project, named_project(call));
  DSEC_CO_CHECK(call.node.directory().check_manages(call.caller, project.name));
  DSEC_CO_TRY(left, co_await belongings_of(call, project.name));
  if (!left.empty()) {
    co_return fail(Code::invalid_request, "project ", quote(project.name), " still has ", left,
                   "; delete what it has first, with DSEC_PROJECT=", project.name);
  }
  DSEC_CO_CHECK(co_await call.node.directory().remove_project(call.caller, project.name));
  co_return co_await call.answer_empty();
}

constexpr Route kProjectRoutes[] = {
    {"POST", "/v1/projects", create_project, "Make a project", 201, "Project",
     form_of<ProjectBody>},
    {"GET", "/v1/projects", list_projects, "List projects", 200, "Projects"},
    {"GET", "/v1/projects/{project}", describe_project, "Describe a project", 200, "Project"},
    {"PUT", "/v1/projects/{project}", set_quota, "Change a project's quotas", 200, "Project",
     form_of<QuotaBody>},
    {"DELETE", "/v1/projects/{project}", remove_project, "Remove a project, with its keys"},
    {"GET", "/v1/projects/{project}/usage", project_usage, "Show what a project has used, by job",
     200, "ProjectUse", nullptr, form_of<DaysQuery>},
};

}  // namespace

std::span<const Route> project_routes() { return kProjectRoutes; }

}  // namespace dsec::api::v1
