// Notices the first opening of each canary. The kernel queues that while the server is down.
#pragma once

#include <map>

#include "node/audit/findings.h"

namespace dsec {

// Stored in wire form.
struct Armed {
  uint32_t number = 0;  // Of its inotify watch.
  std::string path;
  DSEC_WIRE(number, path)
};

struct OpenCanaries {
  std::vector<std::pair<std::string, Fd>> files;
  std::vector<std::string> found;  // Of the paths asked for, those that have a file.
  bool too_many = false;
};

class Canaries {
 public:
  static constexpr size_t kMostFiles = 256;  // For each sandbox.

  Canaries(Backend& backend, Findings& findings) : backend_(backend), findings_(findings) {}

  // Blocks, and any thread may call it.
  static Result<OpenCanaries> open(const Instance& instance, const std::vector<std::string>& paths,
                                   size_t most);

  // Watches with another identity are gone.
  Result<std::string> identity();
  Result<> arm(const SandboxPtr& sandbox, const OpenCanaries& opened, std::vector<Armed>& armed);
  void adopt(const SandboxPtr& sandbox, const std::vector<Armed>& armed);
  void disarm(const std::vector<Armed>& armed);

  // Reports what has been opened, in any sandbox.
  void collect();

 private:
  Backend& backend_;
  Findings& findings_;
  FileWatcher watcher_;
  std::map<int, std::pair<SandboxPtr, std::string>> watches_;
};

}  // namespace dsec
