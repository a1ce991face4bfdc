// Decides what a run keeps of earlier ones, what it goes on with, and what it throws away.
#pragma once

#include "cli/eval/journal.h"
#include "cli/eval/trial.h"

namespace dsec::cli {

struct PlannedTrial {
  Trial trial;
  std::string fingerprint;
  json::object images;  // The digests of those that are stored.
  std::optional<json::object> result;
  std::optional<TaskFootprint> open;  // An attempt that has begun, and not ended.
  json::array faults;                 // Of the attempts that a fault ended.
};

struct EvalPlan {
  std::vector<PlannedTrial> trials;
  std::vector<TaskFootprint> leftovers;
  uint64_t kept = 0;     // Results of earlier runs.
  uint64_t changed = 0;  // Trials that were run in another form.
};

// `digests` has those of the stored images, by name.
EvalPlan plan_eval(std::vector<Trial> trials, const std::vector<JournalEntry>& earlier,
                   const std::map<std::string, std::string>& digests, bool retries_broken);

}  // namespace dsec::cli
