#include "cli/task/swe_bench.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/json/parse.hpp>
#include <set>

#include "base/units.h"
#include "cli/task/patch_stage.h"
#include "cli/task/swe_recipes.h"

namespace dsec::cli {
namespace {

constexpr size_t kLongestInstanceId = 256;
constexpr size_t kMostRestoredTests = 250;

Result<std::string> needed_text(const json::object& fields, std::string_view name) {
  const json::value* value = fields.if_contains(name);
  if (value != nullptr && value->is_number()) {
    return fail(Code::invalid_request, quote(name), " must be a string, in quotes: as numbers, ",
                "1.1 and 1.10 are the same");
  }
  std::string text = text_at(fields, name);
  if (text.empty()) {
    return fail(Code::invalid_request, "a SWE-bench instance needs ", quote(name), ", as a string");
  }
  return text;
}

// The data sets have lists and objects as JSON within a string.
json::value nested_json(const json::object& fields, std::string_view name) {
  const json::value* value = fields.if_contains(name);
  if (value == nullptr || !value->is_string()) {
    return value != nullptr ? *value : json::value();
  }
  json::error_code error;
  return json::parse(value->get_string(), error);
}

Result<std::vector<std::string>> test_names_at(const json::object& fields, std::string_view name) {
  const json::value list = nested_json(fields, name);
  const auto is_text = [](const json::value& item) { return item.is_string(); };
  if (!list.is_array() || !std::ranges::all_of(list.get_array(), is_text)) {
    return fail(Code::invalid_request, "a SWE-bench instance needs ", quote(name),
                ", as a list of tests' names or a string that holds one in JSON");
  }
  std::vector<std::string> names;
  for (const json::value& item : list.get_array()) {
    names.emplace_back(item.get_string());
  }
  return names;
}

bool has_image_assets(const json::object& fields) {
  const json::value assets = nested_json(fields, "image_assets");
  return assets.is_object() && (!array_at(assets.get_object(), "test_patch").empty() ||
                                !array_at(assets.get_object(), "patch").empty());
}

// Why not, if it cannot be graded.
Result<LogStyle> style_of_instance(const json::object& fields) {
  const std::string grading = text_at(fields, "eval_type");
  if (!grading.empty() && grading != "pass_and_fail") {
    return fail(Code::unsupported, "its eval_type ", quote(grading), " is not supported");
  }
  if (has_image_assets(fields)) {
    return fail(Code::unsupported, "its tests need image_assets, which are not downloaded");
  }
  const std::string parser = text_at(fields, "log_parser");
  const std::string repository = text_at(fields, "repo");
  const SweRecipe* recipe = find_swe_recipe(repository, "");
  if (recipe == nullptr && (parser.empty() || text_at(fields, "eval_script").empty())) {
    return fail(Code::unsupported, "how to test the repository ", quote(repository),
                " is not known; give the instance an eval_script and a log_parser");
  }
  const auto style = parser.empty() ? recipe->style : style_of_log_parser(parser);
  if (!style) {
    return fail(Code::unsupported, "its log_parser ", quote(parser),
                " is not supported; those of the Python repositories are");
  }
  return *style;
}

struct PatchedFiles {
  std::set<std::string> touched;     // Under their old names too.
  std::vector<std::string> written;  // In order.
};

PatchedFiles files_of_test_patch(std::string_view patch) {
  constexpr std::string_view kHeader = "diff --git a/";
  PatchedFiles files;
  for (std::string_view line : split(patch, '\n')) {
    const size_t middle = line.rfind(" b/");
    if (line.starts_with(kHeader) && middle != std::string_view::npos && middle > kHeader.size()) {
      files.written.emplace_back(trim(line.substr(middle + 3)));
      files.touched.insert(files.written.back());
      files.touched.emplace(line.substr(kHeader.size(), middle - kHeader.size()));
    }
  }
  return files;
}

// The test runner's arguments, one to a line.
std::string test_arguments(const PatchedFiles& files, LogStyle style) {
  constexpr std::string_view kDataEndings[] = {"csv",  ".jpeg", ".jpg", ".json", ".md", ".pkl",
                                               ".png", ".toml", ".txt", ".yaml", ".yml"};
  std::string lines;
  for (std::string_view path : files.written) {
    if (std::ranges::any_of(kDataEndings, [&](auto ending) { return path.ends_with(ending); })) {
      continue;
    }
    if (style != LogStyle::django) {
      lines += cat(path, '\n');
      continue;
    }
    path.remove_suffix(path.ends_with(".py") ? 3 : 0);
    path.remove_prefix(path.starts_with("tests/") ? 6 : 0);
    lines += boost::replace_all_copy(cat(path, '\n'), "/", ".");
  }
  return lines;
}

// Paths reach the script in files, so that none is read as shell. It takes no arguments, since
// conda's `activate` would take them for its own.
Result<std::string> script_from_recipe(const json::object& fields, const PatchedFiles& files,
                                       json::object& hidden) {
  DSEC_TRY(version, needed_text(fields, "version"));
  DSEC_TRY(commit, needed_text(fields, "base_commit"));
  DSEC_TRY(test_patch, needed_text(fields, "test_patch"));
  if (commit.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    return fail(Code::invalid_request, "\"base_commit\" must be a hash, not ", quote(commit));
  }
  const SweRecipe& recipe = *find_swe_recipe(text_at(fields, "repo"), version);
  std::string touched;
  for (const std::string& path : files.touched) {
    touched += path + '\n';
  }
  hidden["/dsec-eval/touched"] = touched;
  hidden["/dsec-eval/arguments"] = test_arguments(files, recipe.style);
  hidden["/dsec-eval/test.patch"] = test_patch + (test_patch.ends_with('\n') ? "" : "\n");
  return cat("source /opt/miniconda3/bin/activate\nconda activate testbed\ncd /testbed || exit\n",
             recipe.prepare, "\ngit config --global --add safe.directory /testbed\n",
             recipe.install, "\nwhile IFS= read -r path; do\n  git --literal-pathspecs checkout ",
             commit, " -- \"$path\" || rm -rf -- \"$path\"\ndone </dsec-eval/touched\n",
             "git apply --verbose /dsec-eval/test.patch || exit\n",
             "mapfile -t arguments </dsec-eval/arguments\necho '", kTestsStartMark, "'\n",
             recipe.test, " \"${arguments[@]}\"\necho '", kTestsEndMark, "'\n");
}

// Makes the script end after its tests, with their exit code. The marks are usually arguments of
// `:`, and so are seen only in the trace.
Result<std::string> ending_with_tests(std::string script) {
  const size_t mark = script.find(kTestsEndMark, script.find(kTestsStartMark));
  if (mark == std::string::npos) {
    return fail(Code::invalid_request, "\"eval_script\" must print ", quote(kTestsStartMark),
                " before the tests, and ", quote(kTestsEndMark), " after them");
  }
  script += '\n';
  script.insert(script.find('\n', mark), "\nexit $tests_exit_code");
  script.insert(script.rfind('\n', mark) + 1, "tests_exit_code=$?\n");
  return "set -uxo pipefail\n" + script;
}

Result<json::object> verifier_of_instance(const json::object& fields,
                                          const InstanceOptions& options) {
  const PatchedFiles files = files_of_test_patch(text_at(fields, "test_patch"));
  json::object hidden;
  const std::string given = text_at(fields, "eval_script");
  DSEC_TRY(script, given.empty() ? script_from_recipe(fields, files, hidden) : given);
  DSEC_TRY(whole, ending_with_tests(script));
  hidden["/dsec-eval/run.sh"] = whole;
  // The script resets the tests with git. Restoring them too drops bytecode that was forged for
  // them.
  json::array restore{"/testbed/.git"};
  for (const std::string& path : files.touched) {
    if (restore.size() <= kMostRestoredTests && path.find_first_of("*?[{\\") == std::string::npos) {
      restore.emplace_back("/testbed/" + path);
    }
  }
  // With no network, pip would spend minutes on retries.
  json::object env{{"PIP_NO_INDEX", "1"}, {"PIP_DISABLE_PIP_VERSION_CHECK", "1"}};
  return json::object{{"argv", json::array{"bash", "/dsec-eval/run.sh"}},
                      {"env", std::move(env)},
                      {"keep", json::array{"/testbed"}},
                      {"restore", std::move(restore)},
                      {"files", std::move(hidden)},
                      {"merge_stderr", true},
                      {"max_output_bytes", 16 * kMiB},
                      {"timeout_s", options.timeout_s.value_or(1800)}};
}

std::string image_of_instance(const json::object& fields, const InstanceOptions& options) {
  const std::string id = boost::to_lower_copy(text_at(fields, "instance_id"));
  std::string usual = text_at(fields, "image");
  if (usual.empty()) {
    usual =
        cat("swebench/sweb.eval.x86_64.", boost::replace_all_copy(id, "__", "_1776_"), ":latest");
  }
  std::string image = options.image.value_or("{image}");
  boost::replace_all(image, "{id}", id);
  boost::replace_all(image, "{image}", usual);
  return image;
}

}  // namespace

bool is_swe_instance(const json::object& fields) {
  return fields.contains("instance_id") && !fields.contains("verifier");
}

Result<TaskSpec> parse_swe_instance(const json::object& fields, const InstanceOptions& options) {
  TaskSpec task{.id = text_at(fields, "instance_id")};
  if (task.id.empty() || task.id.size() > kLongestInstanceId) {
    return fail(Code::invalid_request, "\"instance_id\" must be a string of 1 to ",
                kLongestInstanceId, " bytes");
  }
  if (fields.contains("model_patch") && !fields.contains("FAIL_TO_PASS")) {
    return fail(Code::invalid_request, "this is a prediction, not a task; give its file as ",
                "--predictions");
  }
  DSEC_TRY(fail_to_pass, test_names_at(fields, "FAIL_TO_PASS"));
  DSEC_TRY(pass_to_pass, test_names_at(fields, "PASS_TO_PASS"));
  const auto style = style_of_instance(fields);
  if (!style || (fail_to_pass.empty() && pass_to_pass.empty())) {
    task.refusal = style ? "it names no tests" : style.error().message;
    return task;
  }
  DSEC_TRY(verifier, verifier_of_instance(fields, options));
  task.verifier = std::move(verifier);
  task.tests = NamedTests{*style, std::move(fail_to_pass), std::move(pass_to_pass)};
  task.prompt = text_at(fields, "problem_statement");
  task.solution = stage_for_patch(text_at(fields, "patch"));
  task.sandbox = {{"image", image_of_instance(fields, options)},
                  {"workdir", "/testbed"},
                  {"init_user", "0"},
                  {"memory_limit_mb", options.memory_limit_mb.value_or(8192)}};
  task.needs_login = true;
  return task;
}

}  // namespace dsec::cli
