// What the kernel's counters say of a stretch of a sandbox's life.
#pragma once

#include "audit/finding.h"
#include "backend/traces.h"
#include "base/units.h"

namespace dsec::audit {

constexpr uint64_t kFloodOfOutput = 64 * kMiB;

// `active` is how long its steps ran meanwhile. A sighting whose time is not known has zero.
std::vector<Sighting> judge_traces(const Traces& before, const Traces& now, Duration active,
                                   uint64_t pids_limit);

}  // namespace dsec::audit
