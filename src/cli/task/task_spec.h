// A task, whichever form of file it came from.
#pragma once

#include "cli/json_fields.h"
#include "cli/task/test_log.h"

namespace dsec::cli {

// Files are written, and then the command runs. Either may be empty.
struct TaskStage {
  json::object files;
  json::object command;  // A command's fields.

  bool empty() const { return files.empty() && command.empty(); }
};

// Tests whose results are read from the verifier's output, between the two marks.
struct NamedTests {
  LogStyle style = LogStyle::pytest;
  std::vector<std::string> fail_to_pass, pass_to_pass;
};

constexpr std::string_view kTestsStartMark = ">>>>> Start Test Output";
constexpr std::string_view kTestsEndMark = ">>>>> End Test Output";

struct TaskSpec {
  std::string id;
  std::string prompt;
  json::object sandbox;  // A create's fields, with the image and layers.
  TaskStage setup;
  std::optional<json::object> setup_network_rules;
  TaskStage solution;
  json::object verifier;            // A verify's fields.
  std::optional<NamedTests> tests;  // Without them, the verifier's exit code is the grade.
  std::vector<std::string> allow;   // Globs that are not searched for the answer.
  bool needs_login = false;         // The image's profile puts the task's tools on the PATH.
  std::string refusal;              // Why it cannot be graded. Then it has only an id.
};

}  // namespace dsec::cli
