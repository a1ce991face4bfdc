// Whether this machine can run containers, and how to fix it if not.
#pragma once

#include <string>
#include <vector>

namespace dsec {

struct Check {
  enum class Verdict : uint8_t { ok, warning, failed };

  std::string name;
  Verdict verdict = Verdict::ok;
  std::string detail;  // With the fix, unless it is ok.
};

// Changes nothing, and needs no root. The state directory need not exist.
std::vector<Check> check_container_support(const std::string& state_directory);

// None fails.
std::vector<Check> check_density(uint64_t sandboxes);

}  // namespace dsec
