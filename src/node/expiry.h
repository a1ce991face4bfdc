// Ends sandboxes whose time is up, and forgets those that ended long ago.
#pragma once

#include "node/sandboxes.h"

namespace dsec {

// Why the sandbox is due to be stopped, or none.
StopReason overdue(const Sandbox& sandbox, Deadline now, int64_t unix_ms);

// Runs for as long as the loop does.
Task<> expire(Sandboxes& sandboxes, StateStore& store, Journal& journal, Backend& backend);

}  // namespace dsec
