// From a verifier's result to a grade.
#pragma once

#include "cli/task/task_spec.h"

namespace dsec::cli {

struct TaskGrade {
  enum class Kind {
    passed,
    verifier_failed,
    timed_out,
    out_of_memory,
    tests_failed,
    tests_not_started,
    no_test_results,
  };

  Kind kind = Kind::passed;
  std::string detail;
  // Of the task's named tests, those that did not do as they must.
  std::vector<std::string> unfixed, regressed;

  bool passed() const { return kind == Kind::passed; }
};

std::string_view name_of_grade(TaskGrade::Kind kind);

TaskGrade grade_of(const TaskSpec& task, const json::object& verified);

// Whether a command's result is an exit with 0. One that is empty counts as that.
bool has_passed(const json::object& result);

}  // namespace dsec::cli
