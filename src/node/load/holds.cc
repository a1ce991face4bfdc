#include "node/load/holds.h"

namespace dsec {
namespace {

// A line of the gate is one of these, and a job's name.
constexpr char kLatencyLine = 'l';
constexpr char kBatchLine = 'b';

}  // namespace

Holds::Holds(Backend& backend, Meters& meters)
    : backend_(backend),
      meters_(meters),
      gate_(
          [&meters](const std::string& line) {
            return meters.running_in(line.substr(1)) + (line[0] == kBatchLine ? UINT32_MAX : 0);
          },
          "try again, or run fewer sandboxes at once") {
  meters_.on_change = [this] { gate_.poke(); };
}

Metered Holds::subject_of(const SandboxPtr& sandbox) const {
  static const unsigned cores = std::thread::hardware_concurrency();
  const Shape& shape = sandbox->record.description.shape;
  const uint64_t configured = meters_.policy().command_bytes;
  const uint64_t usual =
      configured > 0 ? configured : usual_command_bytes(backend_.memory().capacity_bytes, cores);
  const uint64_t limit = shape.memory_limit_mb * kMiB;
  const double own_cores = static_cast<double>(shape.cpu_millis) / 1000;
  return {.resources =
              [sandbox] { return sandbox->instance ? sandbox->instance->resources() : nullptr; },
          // A guest keeps its limit itself, unseen. It gets no less than a whole CPU from outside.
          .cores = sandbox->machine() != nullptr ? std::max(own_cores, 1.0) : own_cores,
          .memory_limit_bytes = limit,
          .expected_bytes = std::min(limit, std::max(usual, shape.memory_request_mb * kMiB)),
          .was_paged_out = std::exchange(sandbox->rest.is_paged_out, false),
          .job = sandbox->record.job};
}

Task<> Holds::meter_until_settled(std::shared_ptr<CommandMeter> meter, SandboxPtr sandbox,
                                  uint32_t process) {
  // Most of E2B's commands end within milliseconds, and must not keep room from the next ones.
  Duration pause = 4ms;
  while (meter->appetite.pending_bytes() > 0 && !sandbox->process(process).end_logged) {
    co_await sleep_for(pause);
    pause = std::min<Duration>(2 * pause, 100ms);
  }
}

Task<Result<Metered>> Holds::admit(SandboxPtr sandbox, bool may_be_running) {
  const Description& description = sandbox->record.description;
  Metered subject = subject_of(sandbox);
  // One that is running may be waiting for this one.
  if (sandbox->commands > 0) {
    subject.expected_bytes = 0;
    co_return subject;
  }
  if (may_be_running || description.shape.memory_request_mb >= description.shape.memory_limit_mb) {
    co_return subject;
  }
  const Gate::Obstacle lack = [&]() -> std::string {
    const MemoryGauge memory = backend_.memory();
    if (has_room_for(subject.expected_bytes, description.qos, memory, meters_.appetites())) {
      return "";
    }
    return cat(meters_.running(), " commands are running, and ", memory.free_bytes / kMiB,
               " MiB of its memory are free");
  };
  const Abandoned has_stopped = [&] { return !sandbox->live(); };
  const std::string line =
      (description.qos == Qos::batch ? kBatchLine : kLatencyLine) + subject.job;
  const auto passed =
      co_await gate_.pass(lack, after(from_seconds(meters_.policy().hold_s)), has_stopped, line);
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  DSEC_CO_CHECK(passed);
  co_return subject;
}

}  // namespace dsec
