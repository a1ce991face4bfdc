#include "cli/eval/plan.h"

#include <algorithm>
#include <set>

namespace dsec::cli {
namespace {

json::object stored_images_of(const Trial& trial,
                              const std::map<std::string, std::string>& digests) {
  json::object images;
  for (const std::string& name : images_of_trial(trial)) {
    if (const auto stored = digests.find(name); stored != digests.end()) {
      images[name] = stored->second;
    }
  }
  return images;
}

// An image that has only been removed since leaves the attempt as good as it was.
bool used_other_images(const JournalEntry& entry, const json::object& stored) {
  const auto is_replaced = [&](const auto& used) {
    const json::value* digest = stored.if_contains(used.key());
    return digest != nullptr && *digest != used.value();
  };
  return std::ranges::any_of(entry.images, is_replaced) ||
         (entry.result && std::ranges::any_of(object_at(*entry.result, "images"), is_replaced));
}

// Then another try costs nothing, and what the server refused, such as a secret, may be mended.
bool has_run_nothing(const json::object& result) {
  return !result.contains("setup") && !result.contains("sandbox");
}

// Gives whether the attempt was at something that has changed since.
bool take_up_attempt(PlannedTrial& planned, const JournalEntry& entry) {
  if (entry.fingerprint != planned.fingerprint || used_other_images(entry, planned.images)) {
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
    planned.images = stored_images_of(planned.trial, digests);
    const auto& own = attempts[planned.trial.task.id];
    bool has_changed = false;
    for (const JournalEntry* entry : own) {
      has_changed = take_up_attempt(planned, *entry);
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
