// What a replay does with an entry, and whether what it then sees is a difference.
#pragma once

#include "cli/log_entry.h"

namespace dsec::cli {

enum class Treatment {
  compare,  // It is repeated, and must end as it did.
  attempt,  // It may have run, and has no result to trust. It is repeated, and may end anyhow.
  lost,     // An upload that may have left something, and whose content is not in the log.
  skip,     // It left no trace in the sandbox.
};

// An error for a kind that is new to this program.
Result<Treatment> treatment_of(const LogEntry& entry);

// Whether an error follows from a request and the sandbox's state alone.
bool is_doing_of_sandbox(Code code);

// Lines that say what differs, safe to print. Empty if nothing does.
using Difference = std::string;

Difference differing(std::string_view what, std::string_view logged, std::string_view replayed);

// For when the entry, its repeat or both have failed. Messages are not compared.
Difference compare_errors(const LogEntry& entry, const std::optional<Error>& refusal);

Difference compare_results(const json::object& logged, const json::object& replayed);

}  // namespace dsec::cli
