// Fills the cache ahead of a job.
#pragma once

#include "cache/prefetcher.h"

namespace dsec::cache {

struct Warming {
  Shelf& shelf;
  Origin& origin;
  Fetcher& fetcher;

  // Blocks. `report` is called from any thread, one at a time, and its error ends the work.
  Result<Warmed> run(const std::vector<Layer>& layers, bool all,
                     const std::function<Result<>(const Warmed&)>& report) const;
};

}  // namespace dsec::cache
