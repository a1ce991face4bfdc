#include "async/lanes.h"

#include "async/event.h"
#include "base/scope_exit.h"

namespace dsec {
namespace {

struct Track {
  size_t count;
  size_t lanes_left;
  size_t next = 0;
  Event ended;
};

Task<> run_lane(Track& track, const std::function<Task<>(size_t)>& work) {
  const ScopeExit leave([&] {
    if (--track.lanes_left == 0) {
      track.ended.set();
    }
  });
  while (track.next < track.count) {
    co_await work(track.next++);
    co_await let_others_run();
  }
}

}  // namespace

Task<> in_lanes(size_t count, size_t lanes, const std::function<Task<>(size_t)>& work) {
  lanes = std::max<size_t>(std::min(lanes, count), 1);
  Track track{count, lanes};
  for (size_t lane = 0; lane < lanes; ++lane) {
    spawn(run_lane(track, work));
  }
  co_await track.ended.wait();
}

}  // namespace dsec
