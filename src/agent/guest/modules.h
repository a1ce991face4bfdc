// Loads a microVM's kernel modules, for its init and, as /sbin/modprobe, for the kernel itself.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::agent {

// The texts of depmod's files.
struct ModuleIndex {
  std::string dependencies;
  std::string aliases;
  std::string soft_dependencies;
};

// The files to load for a name or an alias, in order. None if it is unknown, or built in.
std::vector<std::string> plan_modules(const ModuleIndex& index, std::string_view name);

Result<> load_module(std::string_view name);

}  // namespace dsec::agent
