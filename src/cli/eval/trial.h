// One task with the work to be graded in it, and how that came out.
#pragma once

#include "cli/task/task_spec.h"

namespace dsec::cli {

enum class TrialStatus { passed, failed, broken, platform_fault };

std::string_view name_of_status(TrialStatus status);

struct TrialVerdict {
  TrialStatus status = TrialStatus::passed;
  std::string reason;  // One word, for programs.
  std::string detail;
};

struct Trial {
  enum class Kind { none, patch, command, agent, solution };

  TaskSpec task;
  Kind kind = Kind::none;
  TaskStage work;
  json::object sandbox;  // Fields of a create, for the sandbox in which the work is done.
};

// The verdict, if nothing need run to find it.
std::optional<TrialVerdict> foregone_verdict(const Trial& trial);

// Covers all that can change the verdict, but for the content of images. How the files were
// written, and the order of their fields, make no difference.
std::string fingerprint_of(const Trial& trial);

// The names of its images and layers.
std::vector<std::string> images_of_trial(const Trial& trial);

// The fields that every result has.
json::object result_of_verdict(const Trial& trial, const TrialVerdict& verdict);

inline bool has_status(const json::object& result, TrialStatus status) {
  return text_at(result, "status") == name_of_status(status);
}

}  // namespace dsec::cli
