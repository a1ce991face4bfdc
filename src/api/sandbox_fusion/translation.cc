#include "api/sandbox_fusion/translation.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "cluster/json_reading.h"

namespace dsec::api::sandbox_fusion {
namespace {

using cluster::number_in;

constexpr Range kText{0, 16 * kMiB};

struct RunCode {
  std::string language;
  Bytes code;
  Bytes input;
  double run_timeout = 10;
  double compile_timeout = 10;  // The node's limit holds, so that load cannot fail a compilation.
  int64_t memory_limit_mb = -1;
  std::map<std::string, std::string> files;
  std::vector<std::string> fetch_files;

  Form form() {
    return {
        {"language", &language, "", v1::kName, kRequired},
        {"code", &code, "", kText, kRequired},
        {"stdin", &input, "", kText},
        {"run_timeout", &run_timeout, "", {0.001, 3600}},
        {"compile_timeout", &compile_timeout, "", {0, 86400}},
        {"memory_limit_MB", &memory_limit_mb, "", {-kMemoryRange.most, kMemoryRange.most}},
        {"files", &files, "", {0, kLargestBody}},
        {"fetch_files", &fetch_files, "", {0, kLargestBody}},
    };
  }
};

// SandboxFusion ignores the fields that it does not know.
Result<> fill_known(const Form& form, std::string_view body) {
  auto filled = fill_from_json(form, body);
  if (filled || !filled.error().message.starts_with("unknown field")) {
    return filled;
  }
  json::object known;
  for (auto& [name, value] : object_in(body)) {
    if (std::ranges::count(form, std::string_view(name.data(), name.size()), &Field::name) > 0) {
      known[name] = value;
    }
  }
  return fill_from_json(form, json::serialize(known));
}

json::object files_of(RunCode& request) {
  json::object files;
  for (auto& [path, content] : request.files) {
    if (path.find("IGNORE_THIS_FILE") == std::string::npos) {
      // Python's decoder skips line breaks.
      std::erase_if(content, [](char letter) { return letter == '\n' || letter == '\r'; });
      files[path.substr(path.starts_with("./") ? 2 : 0)] = content;
    }
  }
  return files;
}

bool has_timed_out(const json::object& step) { return text_at(step, "outcome") == "timed_out"; }

json::value step_json(const json::object& step) {
  if (step.empty()) {
    return nullptr;
  }
  const bool is_late = has_timed_out(step);
  const int64_t own_ms = number_in(step, "wall_ms") - number_in(step, "stalled_ms");
  return json::object{
      {"status", is_late ? "TimeLimitExceeded" : "Finished"},
      {"execution_time", static_cast<double>(std::max<int64_t>(own_ms, 0)) / 1000},
      {"return_code", is_late ? json::value() : json::value(number_in(step, "exit_code"))},
      {"stdout", step.at("stdout")},
      {"stderr", step.at("stderr")}};
}

// What SandboxFusion's fields have no room for.
std::string_view remark_on(const json::object& result) {
  if (text_at(result, "outcome") == "out_of_memory") {
    return "killed at its memory limit";
  }
  return result.at("truncated").as_bool() ? "its output was cut at the limit" : "";
}

json::object response_with(std::string_view status, std::string_view message) {
  return {{"status", status},      {"message", v1::text(message)}, {"compile_result", nullptr},
          {"run_result", nullptr}, {"executor_pod_name", nullptr}, {"files", json::object()}};
}

unsigned status_for(Code code) {
  if (traits(code).platform_fault || code == Code::quota_exceeded) {
    return 504;
  }
  return code == Code::invalid_request ? 422 : traits(code).http_status;
}

}  // namespace

Result<json::object> fncall_for(std::string_view run_code) {
  RunCode request;
  DSEC_CHECK(fill_known(request.form(), run_code));
  if (!request.fetch_files.empty()) {
    return fail(Code::invalid_request,
                "\"fetch_files\" is not supported, since a call keeps nothing; print the files");
  }
  json::object call{{"language", request.language},
                    {"code", *request.code.value},
                    {"timeout_s", request.run_timeout},
                    {"max_output_bytes", kLargestOutput},
                    {"files_base64", files_of(request)}};
  if (request.input.value) {
    call["stdin"] = *request.input.value;
  }
  if (request.memory_limit_mb > 0) {
    call["memory_limit_mb"] =
        std::max(request.memory_limit_mb, static_cast<int64_t>(kMemoryRange.least));
  }
  if (request.language == "python_gpu") {
    call["language"] = "python";
    call["gpu"] = true;
  }
  return call;
}

json::object answer_for(const json::object& result) {
  const bool has_run = text_at(result, "stage") == "run";
  const bool is_success = has_run && !has_timed_out(result) && number_in(result, "exit_code") == 0;
  json::object answer = response_with(is_success ? "Success" : "Failed", remark_on(result));
  answer["compile_result"] = step_json(has_run ? object_at(result, "compile") : result);
  if (has_run) {
    answer["run_result"] = step_json(result);
  }
  return answer;
}

std::pair<http::Head, std::string> render_failure(const Error& error) {
  json::object answer = response_with("SandboxError", error.message);
  answer["error"] = v1::to_json(error).at("error");
  return {head_of(status_for(error.code), kJson, false), json::serialize(answer)};
}

}  // namespace dsec::api::sandbox_fusion
