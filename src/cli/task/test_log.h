// Reads each test's result from a runner's output, under the name that SWE-bench's lists give it.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace dsec::cli {

// The lists were made from logs, so each repository's way of reading a name is part of its data.
enum class LogStyle {
  pytest,              // A name ends at its first space.
  pytest_short_paths,  // The same, and a parameter that is a path keeps only its last part.
  pytest_whole_names,  // Names keep their spaces, and the log may be in colour.
  matplotlib,          // As pytest, with mouse buttons as numbers.
  seaborn,
  django,
  sympy,
};

// An expected failure has passed, and an error has failed.
enum class TestResult { passed, skipped, failed, unknown };

using TestResults = std::map<std::string, TestResult, std::less<>>;

// The log is untrusted, and the time is linear in its length. A test's last result stands.
TestResults read_test_log(LogStyle style, std::string_view log);

}  // namespace dsec::cli
