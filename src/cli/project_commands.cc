// dsec project.
#include <cstdio>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

struct ProjectCommandOptions {
  std::string name;
  std::optional<int64_t> max_sandboxes, max_memory_mb, days;
  std::optional<double> max_cpu_cores, max_creates_per_s;
};

json::object given_quotas(const ProjectCommandOptions& options) {
  json::object body;
  set_if_given(body, "max_sandboxes", options.max_sandboxes);
  set_if_given(body, "max_cpu_cores", options.max_cpu_cores);
  set_if_given(body, "max_memory_mb", options.max_memory_mb);
  set_if_given(body, "max_creates_per_s", options.max_creates_per_s);
  return body;
}

Result<> make_project(Api& api, const ProjectCommandOptions& options) {
  json::object body = given_quotas(options);
  body["name"] = options.name;
  DSEC_CHECK(api.call(
      {.method = "POST", .path = {"projects"}, .json = std::move(body), .repeatable = false}));
  return {};
}

Result<> change_quotas(Api& api, const ProjectCommandOptions& options) {
  DSEC_CHECK(api.call(
      {.method = "PUT", .path = {"projects", options.name}, .json = given_quotas(options)}));
  return {};
}

Result<> remove_project(Api& api, const std::string& name) {
  DSEC_CHECK(api.call({"DELETE", {"projects", name}}));
  return {};
}

std::string quota_cell(const json::object& project, std::string_view name) {
  const double quota = real_at(project, name).value_or(0);
  char text[32];
  std::snprintf(text, sizeof text, "%.12g", quota);
  return quota > 0 ? text : "-";
}

Result<> print_projects(Api& api, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"projects"}}));
  if (as_json) {
    return print(to_text(array_at(answer, "projects")) + '\n');
  }
  std::vector<Row> rows{
      {"NAME", "MAX SANDBOXES", "MAX CPUS", "MAX MEMORY (MB)", "MAX CREATES/S", "CREATED (UTC)"}};
  for (const json::object& project : objects_at(answer, "projects")) {
    rows.push_back({text_at(project, "name"), quota_cell(project, "max_sandboxes"),
                    quota_cell(project, "max_cpu_cores"), quota_cell(project, "max_memory_mb"),
                    quota_cell(project, "max_creates_per_s"),
                    format_time(text_at(project, "created_at"))});
  }
  return print(format_table(rows));
}

std::string hours_cell(double seconds) {
  char text[32];
  std::snprintf(text, sizeof text, "%.2f", seconds / 3600);
  return text;
}

Row consumption_row(const std::string& project, const std::string& job, const json::object& use) {
  return {project,
          job.empty() ? "-" : job,
          cat(size_at(use, "live_sandboxes")),
          cat(size_at(use, "creates")),
          cat(size_at(use, "commands")),
          cat(size_at(use, "fncalls")),
          hours_cell(real_at(use, "sandbox_s").value_or(0)),
          hours_cell(real_at(use, "cpu_limit_core_s").value_or(0)),
          hours_cell(real_at(use, "memory_limit_mb_s").value_or(0) / 1024),
          hours_cell(real_at(use, "cpu_s").value_or(0))};
}

Result<> print_project_usage(Api& api, const ProjectCommandOptions& options, bool as_json) {
  Call call{.method = "GET", .path = {"projects", options.name, "usage"}};
  if (options.days) {
    call.query.emplace_back("days", cat(*options.days));
  }
  DSEC_TRY(usage, api.call(call));
  for (const std::string& node : texts_at(usage, "unreachable_nodes")) {
    notify(cat("warning: node ", quote(node), " does not answer, so its use is left out"));
  }
  if (as_json) {
    return print(to_text(usage) + '\n');
  }
  std::vector<Row> rows{{"PROJECT", "JOB", "LIVE", "CREATES", "COMMANDS", "FNCALLS", "SANDBOX-H",
                         "CORE-H HELD", "GIB-H HELD", "CORE-H USED"}};
  for (const json::object& job : objects_at(usage, "jobs")) {
    rows.push_back(consumption_row(text_at(job, "project"), text_at(job, "job"), job));
  }
  rows.push_back(consumption_row("(total)", "", object_at(usage, "total")));
  return print(format_table(rows));
}

}  // namespace

std::vector<Command> project_grammar(Arguments& to) {
  const auto options = std::make_shared<ProjectCommandOptions>();
  const Parameter name{"NAME", &options->name, "", "The project, such as vision/evals"};
  const std::vector<Parameter> name_and_quotas = {
      name,
      {"--max-sandboxes", &options->max_sandboxes, "COUNT", "Live sandboxes; 0 is no quota"},
      {"--max-cpus", &options->max_cpu_cores, "CORES", "The sum of their limits on CPU"},
      {"--max-memory", &options->max_memory_mb, "MB", "The sum of their limits on memory"},
      {"--max-creates", &options->max_creates_per_s, "COUNT", "Creates and forks in a second"},
  };
  const auto unnamed = [options]() -> const char* {
    return options->name.empty() ? "NAME is required" : nullptr;
  };
  const auto changes_nothing = [options, unnamed]() -> const char* {
    return given_quotas(*options).empty() ? "give a quota to change" : unnamed();
  };
  const auto show_usage = [&to, options](Api& api) {
    return print_project_usage(api, *options, to.list.json);
  };
  return {
      {"project", "Make and list projects, set their quotas, and see their use"},
      {"project create", "Make a project", name_and_quotas,
       as_client(to, [options](Api& api) { return make_project(api, *options); }), unnamed},
      {"project ls",
       "List projects, with their quotas",
       {json_flag(to)},
       as_client(to, [&to](Api& api) { return print_projects(api, to.list.json); })},
      {"project set", "Change a project's quotas", name_and_quotas,
       as_client(to, [options](Api& api) { return change_quotas(api, *options); }),
       changes_nothing},
      {"project rm",
       "Delete an empty project, with its keys",
       {name},
       as_client(to, [options](Api& api) { return remove_project(api, options->name); }),
       unnamed},
      {"project usage",
       "Show what a project and those below it have used, by job",
       {name,
        {"--days", &options->days, "COUNT", "How far back; default 30", {{1, 400}}},
        json_flag(to)},
       as_client(to, show_usage),
       unnamed},
  };
}

}  // namespace dsec::cli
