// Exact disk limits, where the state directory's file system enforces project quotas.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace dsec::container {

// Each takes a descriptor of a folder on that file system.
bool enforces_project_quotas(int folder);

// All that is made in the folder from now on counts against the project.
Result<> assign_project(int folder, uint32_t project);

Result<> limit_project(int folder, uint32_t project, uint64_t bytes);

}  // namespace dsec::container
