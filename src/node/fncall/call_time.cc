// The part of FnCalls that keeps a call's time.
#include "node/fncall/fncalls.h"
#include "node/load/stopwatch.h"
#include "node/stacks.h"

namespace dsec {

Task<Result<protocol::Called>> FnCalls::call_timed(const Order& order, protocol::Call& call,
                                                   CallWorker& worker) {
  const auto instance = worker.instance;
  Metered subject{.resources = [instance] { return instance->resources(); },
                  .cores = static_cast<double>(std::thread::hardware_concurrency())};
  Timing timing{.timeout = std::chrono::milliseconds(call.timeout_ms), .fair = order.request.fair};
  timing.outside_wait = [&](Deadline since) {
    return stacks_.watch().waited(order.stack, instance->reader_name(), since);
  };
  Stopwatch stopwatch(meters_, std::move(subject), std::move(timing));
  call.most_stall_ms = stopwatch.most_stall_ms();
  bool has_waited = false;
  const TimeLeft time_left = [&]() -> Task<Result<Duration>> {
    if (std::exchange(has_waited, true) && order.abandoned()) {
      co_return fail(Code::no_capacity, "the client left during its call");
    }
    co_return co_await stopwatch.time_left();
  };
  DSEC_CO_TRY(called, co_await worker.link->call(call, time_left));
  DSEC_CO_CHECK(co_await stopwatch.settle(called.finished));
  co_return std::move(called);
}

}  // namespace dsec
