#include "store/check/speed.h"

#include <algorithm>

#include "store/check/trial_tools.h"

namespace dsec::store {
namespace {

constexpr size_t kSmallReads = 100;
constexpr uint64_t kSmallSize = 4 * kKiB;

double seconds_since(Deadline start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

Result<ReadSpeed> measure_reads(const Views& views) {
  const std::string whole = noise(kLargeSize, 4);
  DSEC_CHECK(put_as_file(views.writer, "speed", whole));
  DSEC_TRY(reader, views.observer.open_reader("speed"));
  const auto read_everything = [&] {
    return in_parallel(8, (kLargeSize / kMiB) + 1, [&](size_t piece) {
      return expect_range(*reader, whole, piece * kMiB, kMiB);
    });
  };
  // This opens the connections, and drops the pages that writing left in this machine's memory.
  DSEC_CHECK(read_everything());

  const Deadline large_start = Clock::now();
  DSEC_CHECK(read_everything());
  const double large_seconds = seconds_since(large_start);

  std::vector<double> times_ms;
  for (size_t index = 0; index < kSmallReads; ++index) {
    constexpr uint64_t kStride = 2971;  // A prime, which scatters the reads.
    const uint64_t block = index * kStride % (kLargeSize / kSmallSize);
    const Deadline start = Clock::now();
    DSEC_CHECK(expect_range(*reader, whole, block * kSmallSize, kSmallSize));
    times_ms.push_back(seconds_since(start) * 1000);
  }
  std::ranges::sort(times_ms);
  return ReadSpeed{times_ms[kSmallReads / 2], times_ms[(kSmallReads * 99 / 100) - 1],
                   kLargeSize / large_seconds};
}

}  // namespace dsec::store
