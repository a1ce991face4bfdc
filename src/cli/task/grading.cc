#include "cli/task/grading.h"

#include <algorithm>

#include "cli/entry_text.h"

namespace dsec::cli {
namespace {

using GradeKind = TaskGrade::Kind;

// Some lists have names that were cut at a space within a parameter. Such a name stands for all
// that start with it, and has a result only if they agree.
TestResult result_of_test(const TestResults& results, const std::string& name) {
  auto found = results.lower_bound(name);
  if (found != results.end() && found->first == name) {
    return found->second;
  }
  const auto is_meant = [&] { return found != results.end() && found->first.starts_with(name); };
  if (std::ranges::count(name, '[') <= std::ranges::count(name, ']') || !is_meant()) {
    return TestResult::unknown;
  }
  const TestResult first = found->second;
  for (; is_meant(); ++found) {
    if (found->second != first) {
      return TestResult::unknown;
    }
  }
  return first;
}

TaskGrade grade_results(const NamedTests& tests, const TestResults& results) {
  TaskGrade grade;
  for (const std::string& name : tests.fail_to_pass) {
    if (result_of_test(results, name) != TestResult::passed) {
      grade.unfixed.push_back(name);
    }
  }
  for (const std::string& name : tests.pass_to_pass) {
    const TestResult result = result_of_test(results, name);
    if (result != TestResult::passed && result != TestResult::skipped) {
      grade.regressed.push_back(name);
    }
  }
  if (!grade.unfixed.empty() || !grade.regressed.empty()) {
    grade.kind = GradeKind::tests_failed;
    grade.detail = cat(grade.unfixed.size(), " of ", tests.fail_to_pass.size(),
                       " FAIL_TO_PASS and ", grade.regressed.size(), " of ",
                       tests.pass_to_pass.size(), " PASS_TO_PASS did not pass, such as ",
                       (grade.unfixed.empty() ? grade.regressed : grade.unfixed).front());
  }
  return grade;
}

TaskGrade grade_log(const NamedTests& tests, const json::object& verified) {
  const std::string ending = cat(" (", format_ending(verified), ')');
  const std::string log = text_at(verified, "stdout");
  const size_t start = log.find(kTestsStartMark);
  const size_t end = log.find(kTestsEndMark, start);
  if (start == std::string::npos) {
    return {GradeKind::tests_not_started, "the verifier ended before the tests" + ending};
  }
  if (end == std::string::npos) {
    return {GradeKind::verifier_failed, "the verifier ended during the tests" + ending};
  }
  const size_t first = start + kTestsStartMark.size();
  const TestResults results =
      read_test_log(tests.style, std::string_view(log).substr(first, end - first));
  if (results.empty()) {
    return {GradeKind::no_test_results, "the test runner reported on no test" + ending};
  }
  TaskGrade grade = grade_results(tests, results);
  const auto is_failure = [](const auto& result) { return result.second == TestResult::failed; };
  // Code under test can print results of its own.
  if (grade.passed() && !has_passed(verified) && std::ranges::none_of(results, is_failure)) {
    grade = {GradeKind::verifier_failed, "the test runner failed, yet no test did" + ending};
  }
  if (!grade.passed() && flag_at(verified, "truncated")) {
    grade.detail += "; the middle of the output was lost";
  }
  return grade;
}

}  // namespace

std::string_view name_of_grade(TaskGrade::Kind kind) {
  constexpr std::string_view kNames[] = {"passed",         "verifier_failed", "timed_out",
                                         "out_of_memory",  "tests_failed",    "tests_not_started",
                                         "no_test_results"};
  return kNames[static_cast<size_t>(kind)];
}

bool has_passed(const json::object& result) {
  return result.empty() ||
         (text_at(result, "outcome") == "exited" && number_at(result, "exit_code") == 0);
}

TaskGrade grade_of(const TaskSpec& task, const json::object& verified) {
  if (text_at(verified, "outcome") == "timed_out") {
    return {GradeKind::timed_out, "the verifier ran out of time"};
  }
  TaskGrade grade;
  if (task.tests) {
    grade = grade_log(*task.tests, verified);
  } else if (!has_passed(verified)) {
    grade = {GradeKind::verifier_failed, "the verifier ended with " + format_ending(verified)};
  }
  if (!grade.passed() && size_at(verified, "oom_kills") > 0) {
    grade.kind = GradeKind::out_of_memory;
    grade.detail = "the verifier ran out of memory: " + grade.detail;
  }
  return grade;
}

}  // namespace dsec::cli
