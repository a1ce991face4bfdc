// A file of tasks: one JSON object, an array of them, or JSON Lines.
#pragma once

#include "cli/json_fields.h"

namespace dsec::cli {

// Files are written, and then the command runs. Either may be empty.
struct TaskStage {
  json::object files;
  json::object command;  // A command's fields.

  bool empty() const { return files.empty() && command.empty(); }
};

struct TaskSpec {
  std::string id;
  std::string prompt;
  json::object sandbox;  // A create's fields, with the image and layers.
  TaskStage setup;
  std::optional<json::object> setup_network_rules;
  TaskStage solution;
  json::object verifier;           // A verify's fields.
  std::vector<std::string> allow;  // Globs that are not searched for the answer.
};

// An error starts with the number of the line at which the bad task does.
Result<std::vector<TaskSpec>> parse_tasks(std::string_view text);

// "-" is standard input.
Result<std::vector<TaskSpec>> read_tasks(const std::string& path);

}  // namespace dsec::cli
