// Reading test runners' logs, and grading named tests by them.
#include <gmock/gmock.h>

#include <random>

#include "cli/task/grading.h"

namespace dsec::cli {
namespace {

using enum TestResult;
using Graded = TaskGrade::Kind;

TaskGrade grade_output(const NamedTests& tests, std::string_view log, int exit_code = 0) {
  const std::string output = cat("PASSED early\n+ : '", kTestsStartMark, "'\n", log, "\n+ : '",
                                 kTestsEndMark, "'\nPASSED late\n");
  return grade_of({.tests = tests},
                  {{"outcome", "exited"}, {"exit_code", exit_code}, {"stdout", output}});
}

TEST(TestLog, EachKindOfPytestLogNamesTestsItsOwnWay) {
  const std::string log =
      "PASSED t::a[/tmp/x/f]\r\nFAILED t::b[x y] - no\nXFAIL t::c[MouseButton.LEFT]\n"
      "SKIPPED [2] t.py:3: why\nERROR t::d\n PASSED t::indented\n";
  EXPECT_EQ(read_test_log(LogStyle::pytest, log), (TestResults{{"t::a[/tmp/x/f]", passed},
                                                               {"t::b[x", failed},
                                                               {"t::c[MouseButton.LEFT]", passed},
                                                               {"t::d", failed}}));
  EXPECT_TRUE(read_test_log(LogStyle::pytest_short_paths, log).contains("t::a[/f]"));
  EXPECT_TRUE(read_test_log(LogStyle::matplotlib, log).contains("t::c[1]"));
  EXPECT_EQ(read_test_log(LogStyle::pytest_whole_names,
                          "\x1b[31mFAILED\x1b[0m t::b[x y] - no\nt::old[1 2] PASSED\n"),
            (TestResults{{"t::b[x y]", failed}, {"t::old[1 2]", passed}}));
  EXPECT_EQ(read_test_log(LogStyle::seaborn, "t::a PASSED [ 5%]\nFAILED t::b - no\nXFAIL t::c\n"),
            (TestResults{{"t::a", passed}, {"t::b", failed}}));
}

TEST(TestLog, DjangosResultMayComeAfterOtherOutput) {
  const std::string log =
      "test_a (m.T) ... ok\ntest_b (m.T)\nIts docstring. ... FAIL\ntest_c (m.T) ... noise\nok\n"
      "test_d (m.T) ... skipped 'why'\ntest_e (m.T) ... Testing against Django installed in '/t'\n"
      "Running ... more\nSystem check identified no issues (0 silenced).\nok\n";
  EXPECT_EQ(read_test_log(LogStyle::django, log), (TestResults{{"test_a (m.T)", passed},
                                                               {"Its docstring.", failed},
                                                               {"test_c (m.T)", passed},
                                                               {"test_d (m.T)", skipped},
                                                               {"test_e (m.T)", passed},
                                                               {"Running", passed}}));
}

TEST(TestLog, SympysResultEndsItsLine) {
  EXPECT_EQ(read_test_log(LogStyle::sympy, "test_a ok\ntest_b E\ntest_c f\n__ t.py:test_b __\n"),
            (TestResults{{"test_a", passed}, {"test_b", failed}, {"t.py:test_b", failed}}));
}

TEST(TestLog, NoiseNeitherMakesNorUndoesAPass) {
  constexpr std::string_view kPieces[] = {
      "PASSED", "FAILED", "SKIPPED", "ERROR:", " ",   " ... ", "ok",    "FAIL", "\n",   "\r",
      "[",      "]",      "[1m",     "/",      " - ", ".py:",  "test_", "\x1b", "\xff", " F"};
  std::mt19937 random(1);
  for (int round = 0; round < 7000; ++round) {
    std::string noise;
    for (size_t count = random() % 40; count > 0; --count) {
      noise += kPieces[random() % std::size(kPieces)];
    }
    const auto style = static_cast<LogStyle>(round % 7);
    const char* pass = style == LogStyle::django  ? "\ntest_mine ... ok\n"
                       : style == LogStyle::sympy ? "\ntest_mine ok\n"
                                                  : "\nPASSED test_mine\n";
    const NamedTests tests{style, {"test_mine"}};
    ASSERT_FALSE(grade_output(tests, noise).passed()) << noise;
    ASSERT_TRUE(grade_output(tests, cat(noise, pass, noise)).passed()) << noise;
  }
}

TEST(Grading, ASkipKeepsATestButFixesNone) {
  const NamedTests tests{LogStyle::pytest, {"a", "b", "late"}, {"c", "d", "early"}};
  const TaskGrade grade = grade_output(tests, "XFAIL a\nSKIPPED b\nSKIPPED c\nERROR d", 1);
  EXPECT_EQ(grade.kind, Graded::tests_failed);
  EXPECT_THAT(grade.unfixed, testing::ElementsAre("b", "late"));
  EXPECT_THAT(grade.regressed, testing::ElementsAre("d", "early"));
}

TEST(Grading, ANameThatWasCutStandsForAllThatStartWithIt) {
  const NamedTests tests{LogStyle::pytest_whole_names, {"a[x"}};
  EXPECT_TRUE(grade_output(tests, "PASSED a[x 1]\nXFAIL a[x 2]").passed());
  EXPECT_FALSE(grade_output(tests, "PASSED a[x 1]\nFAILED a[x 2]").passed());
  EXPECT_FALSE(grade_output({LogStyle::pytest, {"a"}}, "PASSED ab").passed());
}

TEST(Grading, TheExitCodeMustAgreeWithTheLog) {
  const NamedTests tests{LogStyle::pytest, {"a"}};
  EXPECT_TRUE(grade_output(tests, "PASSED a\nFAILED unlisted", 1).passed());
  EXPECT_EQ(grade_output(tests, "PASSED a", 1).kind, Graded::verifier_failed);
  EXPECT_EQ(grade_output(tests, "").kind, Graded::no_test_results);
  const json::object unmarked{{"outcome", "exited"}, {"exit_code", 0}, {"stdout", "PASSED a\n"}};
  EXPECT_EQ(grade_of({.tests = tests}, unmarked).kind, Graded::tests_not_started);
}

}  // namespace
}  // namespace dsec::cli
