#include "cli/task/test_log.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <span>
#include <utility>

#include "base/text.h"

namespace dsec::cli {
namespace {

using LogWords = std::vector<std::string_view>;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kLogSpace = " \t\v\f\x1c\x1d\x1e\x1f";
constexpr std::pair<std::string_view, TestResult> kStatusWords[] = {
    {"PASSED", TestResult::passed}, {"XFAIL", TestResult::passed}, {"SKIPPED", TestResult::skipped},
    {"FAILED", TestResult::failed}, {"ERROR", TestResult::failed},
};

// "\r", "\n" and "\r\n" each end one.
template <class Visit>
void for_each_log_line(std::string_view log, Visit visit) {
  while (!log.empty()) {
    const size_t end = std::min(log.find_first_of("\r\n"), log.size());
    visit(log.substr(0, end));
    log.remove_prefix(std::min(log.size(), end + (log.substr(end).starts_with("\r\n") ? 2 : 1)));
  }
}

LogWords words_in_line(std::string_view line) {
  LogWords words;
  for (size_t start = line.find_first_not_of(kLogSpace); start != kNowhere;) {
    const size_t end = line.find_first_of(kLogSpace, start);
    words.push_back(line.substr(start, end - start));
    start = line.find_first_not_of(kLogSpace, end);
  }
  return words;
}

std::string_view stripped_line(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(kLogSpace), line.size()));
  return line.substr(0, line.find_last_not_of(kLogSpace) + 1);
}

std::string name_of_words(std::span<const std::string_view> words) {
  std::string name;
  for (const std::string_view word : words) {
    name += cat(name.empty() ? "" : " ", word);
  }
  return name;
}

std::string_view text_before(std::string_view line, std::string_view mark) {
  return line.substr(0, line.find(mark));
}

TestResult result_named(std::string_view word) {
  const auto* found = std::ranges::find(kStatusWords, word, [](auto& it) { return it.first; });
  return found == std::end(kStatusWords) ? TestResult::unknown : found->second;
}

bool starts_with_status(std::string_view line) {
  return std::ranges::any_of(kStatusWords, [&](auto& it) { return line.starts_with(it.first); });
}

// "SKIPPED [3] a.py:1: reason" counts skips, and names no test.
bool names_a_test(const LogWords& words) {
  if (words.size() < 2) {
    return false;
  }
  const std::string_view name = words[1];
  const bool is_count = name.size() > 2 && name.front() == '[' && name.back() == ']' &&
                        name.find_first_not_of("0123456789", 1) == name.size() - 1;
  return words[0] != "SKIPPED" || !is_count;
}

std::string with_short_path(std::string_view name) {
  const size_t open = name.find('[');
  const size_t close = name.rfind(']');
  if (open == kNowhere || close == kNowhere || close < open) {
    return std::string(name);
  }
  std::string_view parameter = name.substr(open + 1, close - open - 1);
  if (parameter.starts_with('/') && !parameter.starts_with("//") &&
      parameter.find('*') == kNowhere) {
    parameter.remove_prefix(parameter.rfind('/'));
  }
  return cat(name.substr(0, open), '[', parameter, ']');
}

void read_pytest_line(LogStyle style, std::string_view line, TestResults& results) {
  if (!starts_with_status(line)) {
    return;
  }
  std::string text(line);
  if (style == LogStyle::matplotlib) {
    boost::replace_all(text, "MouseButton.LEFT", "1");
    boost::replace_all(text, "MouseButton.RIGHT", "3");
  }
  if (text.starts_with("FAILED")) {
    boost::replace_all(text, " - ", " ");
  }
  if (const LogWords words = words_in_line(text); names_a_test(words)) {
    const bool shortens = style == LogStyle::pytest_short_paths;
    results[shortens ? with_short_path(words[1]) : std::string(words[1])] = result_named(words[0]);
  }
}

std::string without_colour(std::string_view line) {
  std::string plain;
  for (size_t at = 0; at < line.size(); ++at) {
    const size_t end = line[at] == '[' ? line.find_first_not_of("0123456789", at + 1) : kNowhere;
    if (end != kNowhere && end > at + 1 && line[end] == 'm') {
      at = end;
    } else if (line[at] == '\0' || static_cast<unsigned char>(line[at]) >= ' ') {
      plain += line[at];
    }
  }
  return plain;
}

// The summary has the status first, and an old pytest's verbose output has it last.
void read_whole_name_line(std::string_view coloured, TestResults& results) {
  const std::string line = without_colour(coloured);
  const auto is_ending = [&](auto& status) { return line.ends_with(status.first); };
  if (starts_with_status(line)) {
    const LogWords words =
        words_in_line(line.starts_with("FAILED") ? text_before(line, " - ") : line);
    if (names_a_test(words)) {
      results[name_of_words(std::span(words).subspan(1))] = result_named(words.front());
    }
  } else if (std::ranges::any_of(kStatusWords, is_ending)) {
    if (const LogWords words = words_in_line(line); words.size() > 1) {
      results[name_of_words(std::span(words).first(words.size() - 1))] = result_named(words.back());
    }
  }
}

void read_seaborn_line(std::string_view line, TestResults& results) {
  const LogWords words = words_in_line(line);
  if (words.size() < 2) {
    return;
  }
  if (line.starts_with("FAILED")) {
    results[std::string(words[1])] = TestResult::failed;
  } else if (line.find(" PASSED ") != kNowhere) {
    if (words[1] == "PASSED") {
      results[std::string(words[0])] = TestResult::passed;
    }
  } else if (line.starts_with("PASSED")) {
    results[std::string(words[1])] = TestResult::passed;
  }
}

void read_sympy_line(std::string_view line, TestResults& results) {
  // A failure's heading, as in "____ sympy/core/tests/test_a.py:test_b ____".
  if (const size_t first = line.find(' '), last = line.rfind(' '); first < last) {
    const std::string_view name = line.substr(first + 1, last - first - 1);
    if (name.find(".py:") != kNowhere) {
      results[std::string(name)] = TestResult::failed;
    }
  }
  line = stripped_line(line);
  const bool has_failed = line.ends_with(" F") || line.ends_with(" E");
  if (line.starts_with("test_") && (has_failed || line.ends_with(" ok"))) {
    results[std::string(words_in_line(line)[0])] =
        has_failed ? TestResult::failed : TestResult::passed;
  }
}

// A line is "NAME ... RESULT", unless the test prints: then the result starts a later line.
class DjangoLogReader {
 public:
  explicit DjangoLogReader(TestResults& results) : results_(results) {}

  void read(std::string_view whole) {
    note_interrupted_test(whole);
    const std::string_view line = stripped_line(whole);
    if (line.find(kVersionTest) != kNowhere) {
      set(kVersionTest, TestResult::passed);
    }
    if (line.find(" ... ") != kNowhere) {
      running_ = text_before(line, " ... ");
    }
    read_pass(line);
    if (line.find(" ... skipped") != kNowhere) {
      set(text_before(line, " ... skipped"), TestResult::skipped);
    }
    for (const std::string_view status : {"FAIL", "ERROR"}) {
      read_failure(line, status);
    }
    if (line.starts_with("ok") && running_) {
      // A long name is not looked up again for each of many such lines.
      if (running_->data() != looked_up_) {
        looked_up_ = running_->data();
        running_result_ = &results_[std::string(*running_)];
      }
      *running_result_ = TestResult::passed;
    }
  }

  void finish() {
    for (const std::string_view name : late_passes_) {
      set(name, TestResult::passed);
    }
  }

 private:
  // It prints over its own result.
  static constexpr std::string_view kVersionTest = "--version is equivalent to version";

  void set(std::string_view name, TestResult result) { results_[std::string(name)] = result; }

  void read_pass(std::string_view line) {
    for (const std::string_view ending : {" ... ok", " ... OK", " ...  OK"}) {
      if (!line.ends_with(ending)) {
        continue;
      }
      line.remove_suffix(ending.size());
      // One instance's migration leaves its line open for the next test.
      constexpr std::string_view kOpenLine = "Applying sites.0002_alter_domain_unique...";
      if (line.starts_with(cat(kOpenLine, "test_no_migrations"))) {
        line.remove_prefix(kOpenLine.size());
      }
      set(line, TestResult::passed);
      return;
    }
  }

  void read_failure(std::string_view line, std::string_view status) {
    if (const std::string ending = cat(" ... ", status); line.ends_with(ending)) {
      set(text_before(line, ending), TestResult::failed);
    }
    if (line.starts_with(cat(status, ':'))) {
      if (const LogWords words = words_in_line(line); words.size() > 1) {
        set(words[1], TestResult::failed);
      }
    }
  }

  // The runner's own banner, or a view's error, may land between a test's name and its "ok". Such
  // a pass outlasts a later result under the same name.
  void note_interrupted_test(std::string_view line) {
    if (line == "ok" && under_banner_ && previous_.ends_with(" silenced).")) {
      late_passes_.push_back(*std::exchange(under_banner_, std::nullopt));
    }
    constexpr std::string_view kError = " ... Internal Server Error: /";
    if (line == "ok" && previous_.ends_with('/') && previous_.find(kError) != kNowhere) {
      late_passes_.push_back(text_before(previous_, kError));
    }
    constexpr std::string_view kBanner = " ... Testing against Django installed in ";
    if (!under_banner_ && line.find(kBanner) != kNowhere) {
      under_banner_ = text_before(line, kBanner);
    }
    previous_ = line;
  }

  TestResults& results_;
  std::optional<std::string_view> running_, under_banner_;
  const char* looked_up_ = nullptr;
  TestResult* running_result_ = nullptr;
  std::string_view previous_;
  std::vector<std::string_view> late_passes_;
};

}  // namespace

TestResults read_test_log(LogStyle style, std::string_view log) {
  TestResults results;
  DjangoLogReader django(results);
  for_each_log_line(log, [&](std::string_view line) {
    switch (style) {
      case LogStyle::pytest:
      case LogStyle::pytest_short_paths:
      case LogStyle::matplotlib:
        return read_pytest_line(style, line, results);
      case LogStyle::pytest_whole_names:
        return read_whole_name_line(line, results);
      case LogStyle::seaborn:
        return read_seaborn_line(line, results);
      case LogStyle::django:
        return django.read(line);
      case LogStyle::sympy:
        return read_sympy_line(line, results);
    }
  });
  django.finish();
  return results;
}

}  // namespace dsec::cli
