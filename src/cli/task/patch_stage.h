// Work that is given as a unified diff.
#pragma once

#include "cli/task/task_spec.h"

namespace dsec::cli {

// The stage's exit code if the image has no program that applies patches.
constexpr int64_t kNoPatchProgram = 127;

// Applies it as leniently as SWE-bench does: in the workdir, or if git wrote it, at the top of the
// workdir's repository. Empty if the patch is blank.
TaskStage stage_for_patch(std::string patch);

}  // namespace dsec::cli
