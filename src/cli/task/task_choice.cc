#include "cli/task/task_choice.h"

#include "cli/task/records.h"
#include "cli/task/task_file.h"

namespace dsec::cli {

std::vector<Parameter> choice_parameters(TaskChoice& to) {
  return {
      {"--id", &to.ids, "ID", "Only this task"},
      {"--swe-image", &to.instances.image, "NAME",
       "A SWE-bench instance's image; {image} is its usual name, and {id} its id in lower case"},
      {"--swe-memory",
       &to.instances.memory_limit_mb,
       "MB",
       "A SWE-bench instance's memory limit; default 8192",
       {{16, 1 << 24}}},
      {"--swe-timeout",
       &to.instances.timeout_s,
       "SECONDS",
       "For a SWE-bench instance's tests; default 1800",
       {{1, 86400}}},
  };
}

Result<std::vector<TaskSpec>> read_chosen_tasks(const TaskChoice& choice,
                                                std::set<std::string>* all_ids) {
  std::vector<TaskSpec> tasks;
  DSEC_CHECK(with_record_file(choice.file, [&](std::string_view bytes) -> Result<> {
    DSEC_TRY(parsed, parse_tasks(bytes, choice.instances));
    tasks = std::move(parsed);
    return {};
  }));
  std::set<std::string> known;
  for (const TaskSpec& task : tasks) {
    known.insert(task.id);
  }
  for (const std::string& id : choice.ids) {
    if (!known.contains(id)) {
      return fail(Code::invalid_request, choice.file, " has no task ", quote(id));
    }
  }
  const std::set<std::string> wanted(choice.ids.begin(), choice.ids.end());
  std::erase_if(tasks,
                [&](const TaskSpec& task) { return !wanted.empty() && !wanted.contains(task.id); });
  if (all_ids != nullptr) {
    *all_ids = std::move(known);
  }
  return tasks;
}

}  // namespace dsec::cli
