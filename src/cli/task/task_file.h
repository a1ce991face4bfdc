// A file of tasks, in dsec's own form or as SWE-bench's instances.
#pragma once

#include "cli/task/swe_bench.h"

namespace dsec::cli {

// An error starts with the number of the line at which the bad task does.
Result<std::vector<TaskSpec>> parse_tasks(std::string_view bytes,
                                          const InstanceOptions& options = {});

// Its text, or the digits of a whole number.
std::string id_at(const json::object& object, std::string_view name);

// As a task's "solution" is given: text for bash, or an object.
Result<TaskStage> parse_work_stage(json::value value);

}  // namespace dsec::cli
