// Runs a trial once, and decides whose doing a failure is: the work's, the task's or the
// platform's.
#pragma once

#include "cli/eval/trial.h"
#include "cli/task/task_runner.h"

namespace dsec::cli {

struct AttemptEnd {
  json::object result;  // As the report has it.
  std::string log;      // The output of each stage.
};

// Goes on from where an earlier attempt with that footprint stopped, and leaves the footprint to be
// removed. A fault of the verifier alone is retried, so that the work need not be done again.
// Fails only if the whole run must stop: on an interrupt, a lost server or a refused key.
Result<AttemptEnd> attempt_trial(Api& api, const Trial& trial, const TaskFootprint& footprint,
                                 uint64_t retries);

// Before the retry with that number, counted from 0.
Result<> pause_before_retry(uint64_t retry, int interrupt);

}  // namespace dsec::cli
