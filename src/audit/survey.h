// Looks through a sandbox's changed files. The time taken follows the change, not what lies below.
#pragma once

#include "audit/baseline.h"
#include "audit/finding.h"
#include "audit/paths.h"
#include "audit/trees.h"

namespace dsec::audit {

// The changes that an earlier survey has dealt with, in order.
using Judged = std::vector<uint64_t>;

struct Surveyed {
  std::vector<Sighting> sightings;  // Each with its file's time, or zero.
  Judged judged;
  bool postponed = false;  // Some were left, since a package was being installed.
  // Why it ended early. The sightings hold all the same, but `judged` does not.
  std::optional<Error> failure;
};

// `may_postpone` says that processes run, and that there will be another survey.
Result<Surveyed> survey(Trees& trees, const Places& places, const Baseline& baseline,
                        const Judged& judged, bool may_postpone);

Result<Baseline> take_baseline(Trees& trees, const Places& places, const Rules& rules);

}  // namespace dsec::audit
