// Gives a worker what a CDI spec's hooks would: links, and libraries that the loader finds.
#pragma once

#include "agent/fncall/spare.h"

namespace dsec::agent {

// The root must still be writable.
Result<> set_up_drivers(Bench& bench, const protocol::Prepare& request);

}  // namespace dsec::agent
