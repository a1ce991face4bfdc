#include "cli/task/task_file.h"

#include <algorithm>
#include <boost/json/stream_parser.hpp>

#include "api/v1/create_body.h"
#include "api/v1/verify_body.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestTaskFile = kGiB;

// Cuts the text into its top-level values, or the items of its top-level arrays.
class TaskSplitter {
 public:
  explicit TaskSplitter(std::string_view text) : rest_(text) {}

  // Nothing at the end.
  Result<std::optional<json::value>> next() {
    skip_space();
    if (std::exchange(needs_comma_, false) && !rest_.starts_with(']') && !rest_.empty()) {
      if (!skip(",")) {
        return fail(Code::invalid_request, "a comma must come between the array's tasks");
      }
      return take_value();
    }
    while (skip(in_array_ ? "]" : "[")) {
      in_array_ = !in_array_;
    }
    if (rest_.empty() && !in_array_) {
      return std::nullopt;
    }
    return take_value();
  }

  // At which the last value starts.
  size_t line() const { return first_line_; }

 private:
  size_t lines_in(size_t bytes) const {
    return static_cast<size_t>(std::ranges::count(rest_.substr(0, bytes), '\n'));
  }

  void advance(size_t bytes) {
    line_ += lines_in(bytes);
    rest_.remove_prefix(std::min(bytes, rest_.size()));
  }

  // Files that were joined have a byte order mark at each start.
  void skip_space() {
    constexpr std::string_view kMark = "\xef\xbb\xbf";
    for (advance(rest_.find_first_not_of(" \t\r\n")); rest_.starts_with(kMark);
         advance(rest_.find_first_not_of(" \t\r\n"))) {
      advance(kMark.size());
    }
    first_line_ = line_;
  }

  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) {
      return false;
    }
    advance(word.size());
    skip_space();
    return true;
  }

  Result<std::optional<json::value>> take_value() {
    if (!rest_.starts_with('{')) {
      return fail(Code::invalid_request,
                  rest_.empty()
                      ? "the file ends inside the array"
                      : "a task must be a JSON object, and this starts with " +
                            quote(rest_.substr(0, std::min<size_t>(rest_.find('\n'), 20))));
    }
    json::stream_parser parser;
    json::error_code error;
    const size_t used = parser.write_some(rest_.data(), rest_.size(), error);
    if (!error && !parser.done()) {
      return fail(Code::invalid_request, "the file ends inside this task");
    }
    if (error) {
      const size_t more = lines_in(used);
      return fail(Code::invalid_request, "it is not valid JSON in UTF-8: ", error.message(),
                  more > 0 ? cat(" at line ", line_ + more) : "");
    }
    // The parser takes the space after a value too.
    advance(used);
    needs_comma_ = in_array_;
    return std::optional<json::value>(std::in_place, parser.release());
  }

  std::string_view rest_;
  size_t line_ = 1;
  size_t first_line_ = 1;
  bool in_array_ = false;
  bool needs_comma_ = false;
};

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
  DSEC_CHECK(fill_part(lacking(body.form(), {"image", "layers", "job", "key", "wait_s"}), fields));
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
  if (json::value* id = fields.if_contains("id"); id != nullptr && id->is_int64()) {
    *id = cat(id->get_int64());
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
  DSEC_CHECK(store_part(parse_stage(std::move(solution), nullptr), "solution", task.solution));
  DSEC_CHECK(store_part(parse_verifier(std::move(verifier)), "verifier", task.verifier));
  return task;
}

}  // namespace

Result<std::vector<TaskSpec>> parse_tasks(std::string_view text) {
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    return fail(Code::invalid_request, "line 1: it looks like UTF-16; save the file as UTF-8");
  }
  TaskSplitter splitter(text);
  std::vector<TaskSpec> tasks;
  std::map<std::string, size_t> line_of;
  while (true) {
    auto value = splitter.next();
    if (value && !*value) {
      break;
    }
    auto task = value ? parse_task(std::move((*value)->get_object())) : Failure(value.error());
    if (!task) {
      return fail_within(task.error(), "line ", splitter.line());
    }
    if (const auto [first, is_new] = line_of.emplace(task->id, splitter.line()); !is_new) {
      return fail(Code::invalid_request, "line ", splitter.line(), ": the task at line ",
                  first->second, " has the id ", quote(task->id), " too");
    }
    tasks.push_back(std::move(*task));
  }
  if (tasks.empty()) {
    return fail(Code::invalid_request, "it has no tasks");
  }
  return tasks;
}

Result<std::vector<TaskSpec>> read_tasks(const std::string& path) {
  DSEC_TRY(text, path == "-" ? read_all(STDIN_FILENO, kLargestTaskFile)
                             : read_file(AT_FDCWD, path, kLargestTaskFile));
  auto tasks = parse_tasks(text);
  if (!tasks) {
    return fail_within(tasks.error(), path == "-" ? "standard input" : path);
  }
  return tasks;
}

}  // namespace dsec::cli
