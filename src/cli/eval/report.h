// Sums up a run, with failures, broken tasks, platform faults and audit findings kept apart.
#pragma once

#include "cli/eval/plan.h"

namespace dsec::cli {

// `about` has the fields that say what was run.
json::object make_eval_report(const json::object& about, const std::vector<PlannedTrial>& trials);

std::string summary_of_report(const json::object& report);

// On one line, and safe to print.
std::string describe_trial_result(const json::object& result);

}  // namespace dsec::cli
