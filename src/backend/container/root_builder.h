// Mounts layers once for the whole node, and stacks them into each container's root. All of it
// happens in the keeper's mount namespace.
#pragma once

#include <mutex>

#include "backend/backend.h"
#include "backend/container/agent_binary.h"
#include "backend/container/cgroups.h"

namespace dsec::container {

class RootBuilder {
 public:
  // Joins the keeper that an earlier server left, or starts one.
  static Result<std::unique_ptr<RootBuilder>> open(const std::string& state_directory,
                                                   const CgroupTree& cgroups,
                                                   const AgentBinary& agent, bool loop_devices);

  // The calling thread moves into the keeper's namespace for good, here and in build().
  Result<> attach(const LayerFile& layer);
  Result<KeptLayers> keep_only(const std::set<std::string>& names);

  // Gives a detached overlay whose changes go to `folder`, a path under the state directory.
  // The thread must call tidy() before it builds again or the container's folder is removed.
  Result<Fd> build(const InstanceSpec& spec, const std::string& folder, int user_namespace);

  // Drops the thread's scratch mounts. It waits for RCU, so it is apart from build().
  static void tidy();

 private:
  Result<> prepare_thread();

  Fd mount_namespace_;
  bool loop_devices_ = false;
  std::mutex mutex_;
};

// The layers that matter, the topmost first. Overlayfs refuses a layer twice, and the higher
// copy hides all of the lower.
std::vector<std::string_view> distinct_from_top(const std::vector<std::string>& layers);

}  // namespace dsec::container
