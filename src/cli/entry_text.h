// An entry of a trajectory, for people.
#pragma once

#include "cli/excerpts.h"
#include "cli/log_entry.h"

namespace dsec::cli {

// A line with its time, index, kind, step, request and result. Texts such as output follow it.
std::string format_entry(const LogEntry& entry, Length length);

// Such as `entry 3, command [step] make test`.
std::string name_entry(const LogEntry& entry);

// Such as "exit 0" or "timed_out, exit 137".
std::string format_ending(const json::object& result);

}  // namespace dsec::cli
