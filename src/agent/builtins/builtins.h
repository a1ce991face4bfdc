// Programs on files that every sandbox has, whatever its image, under names such as "dsec:stat".
#pragma once

#include <string>
#include <vector>

namespace dsec::agent {

inline bool is_builtin(std::string_view program) { return program.starts_with("dsec:"); }

// In a forked child that has become the user. Gives the exit code, which for a failed system call
// is its errno.
int run_builtin(const std::vector<std::string>& argv, const std::string& home);

}  // namespace dsec::agent
