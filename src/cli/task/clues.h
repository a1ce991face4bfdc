// Recognises a task's solution or hidden tests in a file, whole or in part.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace dsec::cli {

// What is wrong with a task.
struct TaskProblem {
  std::string kind;
  std::string detail;
  std::string path;    // Of a leak.
  std::string output;  // The end of that of a command that failed.
};

// A text that an agent must not be able to find.
struct TaskSecret {
  enum class Kind : uint8_t { solved_file, solution_script, hidden_test };

  Kind kind;
  std::string path;  // Empty for the solution's command.
  std::string text;

  std::string describe() const;
};

// A text is known by its runs of three lines, without indentation, comments and blank lines. A
// file gives a secret away if it is that secret, or has most of the runs that are new in it, and
// enough of all its runs to rule out chance.
class Clues {
 public:
  // `known` has what the agent is meant to see, such as each solved file before the solution.
  Clues(std::vector<TaskSecret> secrets, const std::vector<std::string>& known);

  // A patch is read both ways, since the one that planted a bug tells how to mend it.
  std::vector<const TaskSecret*> found_in(std::string_view path, std::string_view content) const;

  // The solved file or hidden test that a patch's headers name. Null if there is none.
  const TaskSecret* patched_by(std::string_view content) const;

  const std::vector<TaskSecret>& secrets() const { return secrets_; }

 private:
  struct RunUse {
    size_t secret = 0;
    bool is_new = false;
  };

  struct RunCount {
    size_t all = 0;
    size_t news = 0;
  };

  void count_runs(const std::vector<std::string_view>& lines, size_t enough,
                  std::vector<bool>& found) const;

  std::vector<TaskSecret> secrets_;
  std::unordered_multimap<size_t, size_t> by_size_;
  std::vector<size_t> short_ones_;  // They are looked for as they are, within any line too.
  std::unordered_map<size_t, std::vector<RunUse>> runs_;  // Each with the secrets that have it.
  std::vector<RunCount> run_counts_;
};

std::string_view last_name(std::string_view path);

}  // namespace dsec::cli
