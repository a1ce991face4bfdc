#include "cli/eval/plan.h"

#include <algorithm>
#include <set>

namespace dsec::cli {
namespace {

// An image that has only been removed since leaves the result as good as it was.
bool used_other_images(const json::object& result,
                       const std::map<std::string, std::string>& digests) {
  return std::ranges::any_of(object_at(result, "images"), [&](const auto& used) {
    const auto stored = digests.find(std::string(used.key()));
    return stored != digests.end() && used.value() != json::value(stored->second);
  });
}

// Then another try costs nothing, and what the server refused, such as a secret, may be mended.
bool has_run_nothing(const json::object& result) {
  return !result.contains("setup") && !result.contains("sandbox");
}

// Gives whether the attempt was at something that has changed since.
bool take_up_attempt(PlannedTrial& planned, const JournalEntry& entry,
                     const std::map<std::string, std::string>& digests) {
  if (entry.fingerprint != planned.fingerprint ||
      (entry.result && used_other_images(*entry.result, digests))) {
    return true;
  }
  planned.result.reset();
  planned.open.reset();
  if (!entry.result) {
    planned.open = entry.is_removed ? std::nullopt : std::optional(entry.footprint);
  } else if (has_status(*entry.result, TrialStatus::platform_fault)) {
    planned.faults = array_at(*entry.result, "faults");
  } else {
    planned.result = entry.result;
  }
  return false;
}

}  // namespace

EvalPlan plan_eval(std::vector<Trial> trials, const std::vector<JournalEntry>& earlier,
                   const std::map<std::string, std::string>& digests, bool retries_broken) {
  std::map<std::string, std::vector<const JournalEntry*>> attempts;
  for (const JournalEntry& entry : earlier) {
    attempts[entry.task].push_back(&entry);
  }
  EvalPlan plan;
  std::set<std::string> unwanted;
  for (Trial& trial : trials) {
    PlannedTrial planned{.trial = std::move(trial)};
    planned.fingerprint = fingerprint_of(planned.trial);
    const auto& own = attempts[planned.trial.task.id];
    bool has_changed = false;
    for (const JournalEntry* entry : own) {
      has_changed = take_up_attempt(planned, *entry, digests);
      unwanted.insert(entry->footprint.name);
    }
    if (planned.result && has_status(*planned.result, TrialStatus::broken) &&
        (retries_broken || has_run_nothing(*planned.result))) {
      planned.result.reset();
    }
    if (const auto verdict = foregone_verdict(planned.trial)) {
      planned.result = result_of_verdict(planned.trial, *verdict);
      planned.open.reset();
    } else if (planned.result) {
      ++plan.kept;
    } else if (planned.open) {
      unwanted.erase(planned.open->name);
    } else if (has_changed) {
      ++plan.changed;
    }
    plan.trials.push_back(std::move(planned));
  }
  // An open attempt at a task that was not chosen this time is left for a later run.
  for (const JournalEntry& entry : earlier) {
    if (!entry.is_removed && (entry.result || unwanted.contains(entry.footprint.name))) {
      plan.leftovers.push_back(entry.footprint);
    }
  }
  return plan;
}

}  // namespace dsec::cli
