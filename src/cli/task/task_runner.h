// The sandboxes of one task: its set-up, and rollouts that start from a snapshot of that.
#pragma once

#include <map>

#include "cli/api_client.h"
#include "cli/task/task_spec.h"

namespace dsec::cli {

// An entry of a folder that was read from a sandbox.
struct SeenFile {
  std::string path;  // Absolute.
  uint32_t mode = 0;
  uint64_t size = 0;
  int64_t mtime = 0;
  std::string link;  // A symbolic link's target.
};

struct ChangedPaths {
  std::vector<std::string> paths;  // A new folder is one path.
  bool is_cut_short = false;
};

// What a runner may leave on the server.
struct TaskFootprint {
  std::string job;   // It has the job to itself if this is its name too.
  std::string name;  // Of its snapshot, and in its sandboxes' keys.
  bool may_have_snapshot = false;
};

// Deletes those sandboxes and that snapshot.
Result<> remove_footprint(Api& api, const TaskFootprint& footprint);

// With layers there is a snapshot even without a set-up, so that the base has one name.
bool needs_snapshot(const TaskSpec& task);

class TaskRunner {
 public:
  using ReadContent = std::function<Result<>(const std::function<Result<>(std::string_view)>&)>;
  using Visit = std::function<Result<>(const SeenFile&, const ReadContent&)>;

  TaskRunner(Api& api, const TaskSpec& task);
  // Keys and steps are numbered. So a runner that makes the calls of an earlier one with this job
  // and name gets their results, and nothing runs twice.
  TaskRunner(Api& api, const TaskSpec& task, std::string job, std::string name);

  // Gives the result of the set-up's command, which is empty if it has none. Unless that failed,
  // there is then a base.
  Result<json::object> set_up();

  // These give a new sandbox's id. `more` has fields of a create.
  Result<std::string> start_rollout(const json::object& more = {});
  // A container, only for reading files. With no image, it is on the base.
  Result<std::string> start_reader(const std::string& image = {},
                                   const std::vector<std::string>& layers = {});
  Result<> remove(const std::string& sandbox);

  Result<json::object> perform(const std::string& sandbox, const TaskStage& stage);
  Result<json::object> verify(const std::string& sandbox);
  // The paths at which it differs from the base. With `is_on_more`, it was made with more layers
  // than the base has.
  Result<ChangedPaths> changed_paths(const std::string& sandbox, bool is_on_more = false);

  // Nothing if it is not a regular file, or is longer than `most`.
  Result<std::optional<std::string>> read(const std::string& sandbox, const std::string& path,
                                          size_t most);
  // False if it is not a folder.
  Result<bool> walk(const std::string& sandbox, const std::string& folder, const Visit& visit);

  // Deletes its sandboxes and its snapshot, through a connection that was not interrupted.
  Result<> clean_up(Api& api) { return remove_footprint(api, footprint_); }

  Api& api() { return api_; }
  const TaskSpec& task() const { return task_; }
  const std::string& newest_sandbox() const { return newest_sandbox_; }

 private:
  Result<std::string> create(json::object body);
  Result<std::string> find_keyed(const std::string& key);
  std::string next_step(const std::string& sandbox) { return cat(++steps_[sandbox]); }
  Result<> write_files(const std::string& sandbox, const json::object& files);
  Result<json::object> post(const std::string& sandbox, const std::string& route,
                            json::object body);

  Api& api_;
  const TaskSpec& task_;
  TaskFootprint footprint_;
  std::string base_;
  std::string newest_sandbox_;
  uint64_t sandboxes_ = 0;
  std::map<std::string, uint64_t> steps_;
};

// Whether a task, or the work done in it, can have caused the error.
bool is_doing_of_task(const Error& error);

}  // namespace dsec::cli
