#include "cli/task/task_file.h"

#include <algorithm>

#include "api/v1/create_body.h"
#include "api/v1/verify_body.h"
#include "cli/task/records.h"

namespace dsec::cli {
namespace {

api::Form lacking(api::Form form, std::initializer_list<std::string_view> names) {
  std::erase_if(form, [&](const api::Field& it) { return std::ranges::count(names, it.name) > 0; });
  return form;
}

Result<> fill_part(const api::Form& form, const json::value& value) {
  if (!value.is_object()) {
    return fail(Code::invalid_request, "it must be an object");
  }
  return api::fill_from_json(form, to_text(value));
}

// Null if it is absent.
json::value take_field(json::object& object, std::string_view name) {
  json::value value = std::move(object[name]);
  object.erase(name);
  return value;
}

Result<TaskStage> parse_stage(json::value value, std::optional<json::object>* network_rules) {
  if (value.is_null()) {
    return TaskStage();
  }
  if (value.is_string()) {
    value = json::object{{"command", value}};
  }
  api::v1::CommandBody body;
  std::map<std::string, std::string> files;
  std::map<std::string, bool> rules;
  api::Form form = lacking(body.form(), {"shell", "step"});
  form.push_back({"files", &files, "", {0, 16 * kMiB}});
  if (network_rules != nullptr) {
    form.push_back({"network_rules", &rules, "", {0, 64 * kKiB}});
  }
  DSEC_CHECK(fill_part(form, value));
  json::object& fields = value.get_object();
  if (json::value given = take_field(fields, "network_rules");
      given.is_object() && network_rules != nullptr) {
    *network_rules = std::move(given.get_object());
  }
  TaskStage stage;
  for (const auto& [path, text] : files) {
    stage.files[path] = text;
  }
  fields.erase("files");
  if (!fields.empty()) {
    DSEC_CHECK(api::v1::translate(body));
    stage.command = std::move(fields);
  }
  return stage;
}

Result<json::object> parse_sandbox(json::value value, const json::object& task) {
  json::value fields = value.is_null() ? json::value(json::object()) : std::move(value);
  api::v1::CreateBody body;
  // Work that outlasted a lifetime would end as a platform fault, and so void its own result.
  const api::Form form = lacking(
      body.form(), {"image", "layers", "job", "key", "wait_s", "lifetime_s", "lifetime_end"});
  DSEC_CHECK(fill_part(form, fields));
  for (const char* name : {"image", "layers"}) {
    if (const json::value* given = task.if_contains(name)) {
      fields.get_object()[name] = *given;
    }
  }
  return std::move(fields.get_object());
}

Result<json::object> parse_verifier(json::value value) {
  if (value.is_null()) {
    return fail(Code::invalid_request, "it is required");
  }
  api::v1::VerifyBody body;
  DSEC_CHECK(fill_part(lacking(body.form(), {"base", "step", "wait_s"}), value));
  DSEC_TRY(request, api::v1::translate(body));
  DSEC_CHECK(check_request(request));
  return std::move(value.get_object());
}

template <class T>
Result<> store_part(Result<T> part, std::string_view name, T& place) {
  if (!part) {
    return fail_within(part.error(), quote(name));
  }
  place = std::move(*part);
  return {};
}

Result<TaskSpec> parse_task(json::object fields) {
  json::value sandbox = take_field(fields, "sandbox");
  json::value setup = take_field(fields, "setup");
  json::value solution = take_field(fields, "solution");
  json::value verifier = take_field(fields, "verifier");
  fields.erase("metadata");
  if (const std::string id = id_at(fields, "id"); !id.empty()) {
    fields["id"] = id;
  }
  TaskSpec task;
  std::string image;
  std::vector<std::string> layers;
  api::Form form = {
      {"id", &task.id, "", api::v1::kName, api::kRequired},
      {"image", &image, "", api::v1::kImageName, api::kRequired},
      {"layers", &layers, "", {0, 64 * kKiB}},
      {"prompt", &task.prompt, "", {0, kMiB}},
      {"allow", &task.allow, "", {0, 256 * kKiB}},
  };
  // They have been taken out, and are here to be named beside a misspelt field.
  bool unused = false;
  for (const char* name : {"sandbox", "setup", "solution", "verifier", "metadata"}) {
    form.push_back({name, &unused});
  }
  DSEC_CHECK(api::fill_from_json(form, to_text(fields)));
  for (const std::string& glob : task.allow) {
    if (!glob.starts_with('/') || glob.ends_with('/')) {
      return fail(Code::invalid_request, quote(glob), " in \"allow\" must start with /, and not ",
                  "end with one");
    }
  }
  DSEC_CHECK(store_part(parse_sandbox(std::move(sandbox), fields), "sandbox", task.sandbox));
  DSEC_CHECK(
      store_part(parse_stage(std::move(setup), &task.setup_network_rules), "setup", task.setup));
  DSEC_CHECK(store_part(parse_work_stage(std::move(solution)), "solution", task.solution));
  DSEC_CHECK(store_part(parse_verifier(std::move(verifier)), "verifier", task.verifier));
  return task;
}

}  // namespace

std::string id_at(const json::object& object, std::string_view name) {
  const auto number = number_at(object, name);
  return number ? cat(*number) : text_at(object, name);
}

Result<TaskStage> parse_work_stage(json::value value) {
  return parse_stage(std::move(value), nullptr);
}

Result<std::vector<TaskSpec>> parse_tasks(std::string_view bytes, const InstanceOptions& options) {
  std::vector<TaskSpec> tasks;
  std::map<std::string, size_t> line_of;
  const auto take = [&](FileRecord record) -> Result<> {
    DSEC_TRY(task, is_swe_instance(record.fields) ? parse_swe_instance(record.fields, options)
                                                  : parse_task(std::move(record.fields)));
    if (const auto [first, is_new] = line_of.emplace(task.id, record.line); !is_new) {
      return fail(Code::invalid_request, "the task at line ", first->second, " has the id ",
                  quote(task.id), " too");
    }
    tasks.push_back(std::move(task));
    return {};
  };
  DSEC_CHECK(parse_records(bytes, {"task"}, take));
  if (tasks.empty()) {
    return fail(Code::invalid_request, "it has no tasks");
  }
  return tasks;
}

}  // namespace dsec::cli
