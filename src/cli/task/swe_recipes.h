// How the tests of SWE-bench's Python repositories are run and read.
#pragma once

#include <optional>

#include "cli/task/test_log.h"

namespace dsec::cli {

// The last three are lines for bash.
struct SweRecipe {
  std::string_view repository;
  std::string_view versions;  // With spaces between them. Empty: all the others.
  LogStyle style;
  std::string_view install = "python -m pip install -e .";
  std::string_view test = "pytest -rA";
  std::string_view prepare;
};

// Null if the repository is not known.
const SweRecipe* find_swe_recipe(std::string_view repository, std::string_view version);

// For an instance's "log_parser", such as "parse_log_django".
std::optional<LogStyle> style_of_log_parser(std::string_view name);

}  // namespace dsec::cli
