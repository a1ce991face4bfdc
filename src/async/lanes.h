// Runs many tasks, a few at a time.
#pragma once

#include "async/task.h"

namespace dsec {

// Awaits work(0) to work(count - 1), at most `lanes` at once, and ends when all have.
Task<> in_lanes(size_t count, size_t lanes, const std::function<Task<>(size_t)>& work);

}  // namespace dsec
