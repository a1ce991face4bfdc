// The flags that say which tasks a command takes.
#pragma once

#include <set>

#include "cli/grammar.h"
#include "cli/task/swe_bench.h"

namespace dsec::cli {

struct TaskChoice {
  std::string file;  // "-" is standard input.
  std::vector<std::string> ids;
  InstanceOptions instances;
};

// All but the file's.
std::vector<Parameter> choice_parameters(TaskChoice& to);

// In the file's order. `all_ids` gets those that were not chosen too.
Result<std::vector<TaskSpec>> read_chosen_tasks(const TaskChoice& choice,
                                                std::set<std::string>* all_ids = nullptr);

}  // namespace dsec::cli
