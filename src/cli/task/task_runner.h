// The sandboxes of one task: its set-up, and rollouts that start from a snapshot of that.
#pragma once

#include "cli/api_client.h"
#include "cli/task/task_file.h"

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

class TaskRunner {
 public:
  using ReadContent = std::function<Result<>(const std::function<Result<>(std::string_view)>&)>;
  using Visit = std::function<Result<>(const SeenFile&, const ReadContent&)>;

  TaskRunner(Api& api, const TaskSpec& task);

  // Gives the result of the set-up's command, which is empty if it has none. Unless that failed,
  // there is then a base.
  Result<json::object> set_up();

  // These give a new sandbox's id.
  Result<std::string> start_rollout();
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
  Result<> clean_up(Api& api);

  Api& api() { return api_; }
  const TaskSpec& task() const { return task_; }

 private:
  Result<std::string> create(json::object body);
  Result<json::object> post(const std::string& sandbox, const std::string& route,
                            json::object body);

  Api& api_;
  const TaskSpec& task_;
  std::string name_;  // Of its job, and of its snapshot.
  bool may_have_snapshot_ = false;
  std::string base_;
};

// Whether a command's result is an exit with 0. One that is empty counts as that.
bool has_passed(const json::object& result);

}  // namespace dsec::cli
