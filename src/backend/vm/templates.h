// The saved VMs that creates start from: made once each, and kept within a size.
#pragma once

#include <map>
#include <set>

#include "async/event.h"
#include "async/workers.h"
#include "os/fd.h"

namespace dsec::vm {

struct Template {
  std::string name;
  std::vector<std::string> layers;  // It is of no use once one of them is let go.
  Fd folder;
  Event made;
  Result<uint64_t> size_bytes = 0;
  Deadline made_at;
  Deadline used_at;
};

// It is not removed while anyone has it.
using TemplatePtr = std::shared_ptr<Template>;

class Templates {
 public:
  // Fills an empty folder, and gives its size. It may outlive the call that asked for it.
  using Make = std::function<Task<Result<uint64_t>>(int folder)>;

  Templates(Fd folder, uint64_t most_bytes, Workers& workers)
      : folder_(std::move(folder)), most_bytes_(most_bytes), workers_(workers) {}

  // Any number of callers share one making. At the deadline it goes on, and they get
  // image_importing.
  Task<Result<TemplatePtr>> acquire(std::string key, std::vector<std::string> layers, Make make,
                                    Deadline deadline);

  void keep_only_with(const std::set<std::string>& layers);

 private:
  Task<> fill(TemplatePtr entry, Make make);
  void drop(const std::string& key);
  void shrink();

  Fd folder_;
  uint64_t most_bytes_;
  Workers& workers_;
  std::map<std::string, TemplatePtr> entries_;
};

}  // namespace dsec::vm
