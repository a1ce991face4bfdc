// A file of patches or commands by task, in dsec's own form or SWE-bench's.
#pragma once

#include <map>

#include "cli/task/task_spec.h"

namespace dsec::cli {

struct Prediction {
  TaskStage stage;  // Empty if the patch or command is.
  bool is_patch = false;
  size_t line = 0;
};

struct Predictions {
  std::map<std::string, Prediction> by_task;
  std::vector<std::string> warnings;
};

// An error starts with the number of the line at which the bad prediction does.
Result<Predictions> parse_predictions(std::string_view bytes);

}  // namespace dsec::cli
