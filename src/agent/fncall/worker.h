// PID 1 of a FnCall worker: runs one call at a time, for as long as its one connection lasts.
#pragma once

#include "agent/runtime/surroundings.h"

namespace dsec::agent {

Result<> run_worker(Surroundings surroundings);

}  // namespace dsec::agent
