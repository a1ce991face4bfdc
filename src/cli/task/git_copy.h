// A sandbox's git repository, copied into temporary files, since it may be larger than memory.
#pragma once

#include "cli/task/git_history.h"
#include "cli/task/task_runner.h"
#include "os/mapping.h"

namespace dsec::cli {

class GitCopy {
 public:
  GitCopy(TaskRunner& runner, std::string sandbox)
      : runner_(runner), sandbox_(std::move(sandbox)) {}

  // With the folders that it borrows objects from. It is valid for as long as this is.
  Result<GitRepository> fetch(const std::string& folder);

 private:
  Result<GitFiles> fetch_folder(const std::string& folder);

  TaskRunner& runner_;
  std::string sandbox_;
  std::vector<Mapping> mappings_;
};

}  // namespace dsec::cli
