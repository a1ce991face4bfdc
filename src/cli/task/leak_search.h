// Whether a task's answer can be found in the files that its rollouts start with.
#pragma once

#include <set>

#include "cli/task/clues.h"
#include "cli/task/task_runner.h"

namespace dsec::cli {

// What the reference solution did to the paths that the verifier keeps.
struct SolvedWork {
  std::vector<TaskSecret> files;
  std::set<std::string> changed;  // Deletions too.
  bool is_cut_short = false;
};

// `verified` is the result of that sandbox's verify.
Result<SolvedWork> read_solved_work(TaskRunner& runner, const std::string& sandbox,
                                    const json::object& verified);

// All is read from outside, so the image needs no git, nor any other program.
Result<> find_leaks(TaskRunner& runner, SolvedWork work, std::vector<TaskProblem>& problems,
                    std::vector<std::string>& notes);

}  // namespace dsec::cli
