// Work that is given as a unified diff.
#pragma once

#include "cli/task/task_spec.h"

namespace dsec::cli {

// The stage's exit code if the image has no program that applies patches.
constexpr int64_t kNoPatchProgram = 127;

// Applies it in the workdir, as leniently as SWE-bench does. Empty if the patch is blank.
TaskStage stage_for_patch(std::string patch);

}  // namespace dsec::cli
