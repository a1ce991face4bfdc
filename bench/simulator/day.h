// A day of lifecycles on virtual time, to see what stays stored.
#pragma once

#include "base/result.h"
#include "base/units.h"

namespace dsec::simulator {

struct Stored {
  uint64_t keys = 0;  // In the tables of all homes.
  // Of one node, which is given its share of the day through the product's database and logs.
  uint64_t rows = 0;
  uint64_t steps = 0;
  uint64_t bytes = 0;
};

// What is stored after each hour. `directory` must be empty.
Result<std::vector<Stored>> run_day(size_t nodes, size_t lifecycles, Duration retention,
                                    const std::string& directory);

}  // namespace dsec::simulator
