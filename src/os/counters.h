// Reading the kernel's text files of counters: cgroup files and /proc/meminfo.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dsec {

// The number after `key` at the start of a line: "oom_kill 3", "MemTotal:  1024 kB".
std::optional<uint64_t> counter_in(std::string_view text, std::string_view key);

// The same, from a file. Nothing if the file cannot be read.
std::optional<uint64_t> read_counter(int directory, const std::string& file, std::string_view key);

// A file that holds one number.
std::optional<uint64_t> read_number(int directory, const std::string& file);

// The present text of a counter file that is kept open.
std::string reread(int fd);

// The processes in a cgroup itself, and not in its children.
std::vector<pid_t> processes_in(int directory, const std::string& cgroup = ".");

}  // namespace dsec
