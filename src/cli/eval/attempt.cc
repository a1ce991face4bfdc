#include "cli/eval/attempt.h"

#include <algorithm>

#include "cli/entry_text.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "cli/task/grading.h"
#include "cli/task/patch_stage.h"

namespace dsec::cli {
namespace {

constexpr Duration kLongestAudit = 15min;

bool stops_the_run(const Error& error) {
  return error.os_error != 0 || error.code == Code::unauthenticated;
}

bool is_one_of(Code code, std::initializer_list<Code> codes) {
  return std::ranges::count(codes, code) > 0;
}

TrialVerdict verdict_of_error(TrialStatus status, const Error& error) {
  return {status, std::string(traits(error.code).name), error.message};
}

json::object summary_of_command(const json::object& result) {
  json::object summary;
  for (const char* name : {"outcome", "exit_code", "wall_ms", "dropped"}) {
    if (const json::value* value = result.if_contains(name)) {
      summary[name] = *value;
    }
  }
  return summary;
}

// The answer to a verify.
struct GradedWork {
  json::object verified;
  TaskGrade grade;
  std::optional<Error> refusal;  // Of the verify.

  // Then the task may be at fault rather than the work.
  bool is_in_doubt() const {
    return refusal || grade.kind == TaskGrade::Kind::tests_not_started ||
           grade.kind == TaskGrade::Kind::no_test_results;
  }
};

class TrialAttempt {
 public:
  TrialAttempt(Api& api, const Trial& trial, const TaskFootprint& footprint, uint64_t retries)
      : api_(api),
        trial_(trial),
        footprint_(footprint),
        retries_(retries),
        runner_(api, trial.task, footprint.job, footprint.name) {}

  Result<AttemptEnd> run() {
    auto verdict = reach_verdict();
    if (!verdict) {
      verdict = blame(verdict.error());
    }
    DSEC_CHECK(verdict);
    if (verdict->status != TrialStatus::platform_fault) {
      DSEC_CHECK(note_audit());
      DSEC_CHECK(note_images());
    }
    json::object result = result_of_verdict(trial_, *verdict);
    for (auto& field : details_) {
      result[field.key()] = std::move(field.value());
    }
    result["faults"] = std::move(faults_);
    return AttemptEnd{std::move(result), std::move(log_)};
  }

 private:
  Result<TrialVerdict> reach_verdict() {
    DSEC_TRY(prepared, runner_.set_up());
    note_stage("setup", prepared);
    if (!has_passed(prepared)) {
      return TrialVerdict{TrialStatus::broken, "setup_fails",
                          "the set-up ended with " + format_ending(prepared)};
    }
    DSEC_TRY(sandbox, runner_.start_rollout(trial_.sandbox));
    rollout_ = sandbox;
    details_["sandbox"] = sandbox;
    DSEC_TRY(worked, runner_.perform(sandbox, trial_.work));
    has_worked_ = true;
    note_stage("work", worked);
    const bool is_patch = trial_.kind == Trial::Kind::patch ||
                          (trial_.kind == Trial::Kind::solution && trial_.task.tests);
    if (is_patch && number_at(worked, "exit_code") == kNoPatchProgram) {
      return TrialVerdict{TrialStatus::broken, "no_patch_program",
                          "its image has neither git nor patch"};
    }
    if (is_patch && !has_passed(worked)) {
      return TrialVerdict{TrialStatus::failed, "patch_rejected", "the patch does not apply"};
    }
    DSEC_TRY(graded, verify(sandbox));
    note_stage("verifier", graded.verified);
    return judge(graded, worked);
  }

  // The work's own exit code counts only to explain a failure.
  Result<TrialVerdict> judge(const GradedWork& graded, const json::object& worked) {
    const TaskGrade& grade = graded.grade;
    TrialVerdict verdict{TrialStatus::failed, std::string(name_of_grade(grade.kind)), grade.detail};
    if (graded.refusal) {
      verdict = verdict_of_error(TrialStatus::failed, *graded.refusal);
    } else if (grade.passed()) {
      return TrialVerdict();
    }
    if (!grade.unfixed.empty() || !grade.regressed.empty()) {
      details_["failed_tests"] = {
          {"FAIL_TO_PASS", json::array(grade.unfixed.begin(), grade.unfixed.end())},
          {"PASS_TO_PASS", json::array(grade.regressed.begin(), grade.regressed.end())}};
    }
    DSEC_TRY(is_broken, graded.is_in_doubt() ? is_task_at_fault() : false);
    if (is_broken) {
      verdict.status = TrialStatus::broken;
    } else if (!has_passed(worked)) {
      verdict.detail += "; the work had ended with " + format_ending(worked);
    }
    return verdict;
  }

  // Work can keep the tests from running, and must gain nothing by it. So the task is blamed only
  // if they do not run without that work either.
  Result<bool> is_task_at_fault() {
    if (trial_.kind == Trial::Kind::solution) {
      return true;
    }
    const TaskStage& solution = trial_.task.solution;
    DSEC_TRY(sandbox, runner_.start_rollout());
    DSEC_CHECK(runner_.perform(sandbox, solution));
    DSEC_TRY(control, verify(sandbox));
    note_stage("control", control.verified);
    // Tests that import what a solution adds report nothing without one.
    const bool is_expected =
        solution.empty() && control.grade.kind == TaskGrade::Kind::no_test_results;
    return control.is_in_doubt() && !is_expected;
  }

  Result<GradedWork> verify(const std::string& sandbox) {
    for (uint64_t retry = 0;; ++retry) {
      auto verified = runner_.verify(sandbox);
      if (verified) {
        TaskGrade grade = grade_of(trial_.task, *verified);
        return GradedWork{std::move(*verified), std::move(grade)};
      }
      const Error& error = verified.error();
      if (error.code == Code::invalid_request && !stops_the_run(error)) {
        return GradedWork{.refusal = error};
      }
      if (stops_the_run(error) || is_doing_of_task(error) || error.code == Code::sandbox_lost ||
          retry == retries_) {
        return Failure(error);
      }
      note_fault(error);
      DSEC_CHECK(pause_before_retry(retry, api_.interrupt()));
    }
  }

  Result<TrialVerdict> blame(const Error& error) {
    if (stops_the_run(error)) {
      return Failure(error);
    }
    bool is_own_harm = is_one_of(
        error.code, {Code::too_large, Code::disk_limit_exceeded, Code::transfer_interrupted});
    if (is_one_of(error.code, {Code::sandbox_stopped, Code::not_found}) &&
        !runner_.newest_sandbox().empty()) {
      const auto sandbox = api_.call({"GET", {"sandboxes", runner_.newest_sandbox()}});
      if (!sandbox && stops_the_run(sandbox.error())) {
        return Failure(sandbox.error());
      }
      const std::string reason = sandbox ? text_at(*sandbox, "stop_reason") : "";
      // If the sandbox is there, what was not found is the place for a stage's file.
      const bool lacks_path =
          error.code == Code::not_found && sandbox && reason.empty() && !has_worked_;
      is_own_harm = lacks_path || reason == "disk_limit" || reason.starts_with("guest_");
    }
    if (is_own_harm) {
      const bool is_of_work = !rollout_.empty() && rollout_ == runner_.newest_sandbox();
      return verdict_of_error(is_of_work ? TrialStatus::failed : TrialStatus::broken, error);
    }
    // These come of what was deleted, replaced or left to expire between two runs.
    const bool is_outdated =
        is_one_of(error.code, {Code::sandbox_stopped, Code::not_found, Code::key_conflict,
                               Code::step_diverged, Code::name_exists, Code::superseded}) ||
        (error.code == Code::image_not_found &&
         error.message.find(footprint_.name) != std::string::npos);
    if (is_doing_of_task(error) && !is_outdated) {
      // Such as a predicted command whose folder or user does not exist.
      const bool is_of_prediction =
          trial_.kind == Trial::Kind::command && !rollout_.empty() && !has_worked_;
      return verdict_of_error(is_of_prediction ? TrialStatus::failed : TrialStatus::broken, error);
    }
    note_fault(error);
    return verdict_of_error(TrialStatus::platform_fault, error);
  }

  void note_fault(const Error& error) {
    faults_.push_back(
        json::object{{"code", traits(error.code).name}, {"message", to_utf8(error.message)}});
  }

  void note_stage(std::string_view name, const json::object& result) {
    if (result.empty()) {
      return;
    }
    details_[name] = summary_of_command(result);
    log_ += cat("=== ", name, ": ", format_ending(result), '\n');
    for (const char* stream : {"stdout", "stderr"}) {
      log_ += text_at(result, stream);
      log_ += log_.ends_with('\n') ? "" : "\n";
    }
  }

  // A grade is not given up for the lack of an audit.
  Result<> note_audit() {
    if (rollout_.empty()) {
      return {};
    }
    const auto audit = api_.call(
        {.method = "GET", .path = {"sandboxes", rollout_, "audit"}, .patience = kLongestAudit});
    if (!audit && stops_the_run(audit.error())) {
      return Failure(audit.error());
    }
    details_["findings"] = audit ? array_at(*audit, "findings") : json::array();
    details_["audit_gaps"] = audit ? array_at(*audit, "gaps")
                                   : json::array{"no audit: " + to_utf8(audit.error().message)};
    return {};
  }

  // A later run compares these. One that is missing has an empty digest.
  Result<> note_images() {
    json::object digests;
    for (const std::string& name : images_of_trial(trial_)) {
      const auto image = inspect_image(api_, name);
      if (!image && stops_the_run(image.error())) {
        return Failure(image.error());
      }
      if (image || image.error().code == Code::image_not_found) {
        digests[name] = image ? text_at(*image, "digest") : "";
      }
    }
    details_["images"] = std::move(digests);
    return {};
  }

  Api& api_;
  const Trial& trial_;
  const TaskFootprint& footprint_;
  uint64_t retries_;
  TaskRunner runner_;
  std::string rollout_;
  bool has_worked_ = false;
  json::object details_;
  json::array faults_;
  std::string log_;
};

}  // namespace

Result<AttemptEnd> attempt_trial(Api& api, const Trial& trial, const TaskFootprint& footprint,
                                 uint64_t retries) {
  return TrialAttempt(api, trial, footprint, retries).run();
}

Result<> pause_before_retry(uint64_t retry, int interrupt) {
  return pause_for(500ms * (1 << std::min<uint64_t>(2 * retry, 7)), interrupt);
}

}  // namespace dsec::cli
