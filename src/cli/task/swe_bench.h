// Turns one of SWE-bench's instances into a task.
#pragma once

#include "cli/task/task_spec.h"

namespace dsec::cli {

// What an instance leaves to whoever runs it.
struct InstanceOptions {
  std::optional<std::string> image;  // With {image} or {id} in it.
  std::optional<int64_t> memory_limit_mb;
  std::optional<double> timeout_s;
};

bool is_swe_instance(const json::object& fields);

// A malformed instance is an error. One that is sound but cannot be graded has a `refusal`.
Result<TaskSpec> parse_swe_instance(const json::object& fields, const InstanceOptions& options);

}  // namespace dsec::cli
