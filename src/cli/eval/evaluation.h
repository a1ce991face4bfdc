// Runs the trials that have no result yet, side by side, and keeps the journal and the report.
#pragma once

#include "cli/eval/journal.h"
#include "cli/eval/trial.h"

namespace dsec::cli {

struct EvalSettings {
  std::string folder;
  json::object about;  // The report's first fields.
  size_t jobs = 0;
  uint64_t retries = 0;
  bool retries_broken = false;
  bool prints_json = false;
};

// Gives the command's exit code.
Result<int> run_evaluation(Api& api, EvalJournal& journal, std::vector<Trial> trials,
                           const EvalSettings& settings);

// Deletes what interrupted runs have left on the server.
Result<int> abandon_evaluation(Api& api, EvalJournal& journal);

}  // namespace dsec::cli
