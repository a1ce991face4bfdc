#include "agent/fncall/execution.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "agent/runtime/capture.h"
#include "agent/runtime/child.h"
#include "agent/runtime/pipes.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

constexpr Duration kDyingPatience = 5s;

// The process shares this file's offset, which must stay at the start.
Result<> fill_input(const Fd& file, std::string_view bytes) {
  if (!bytes.empty()) {
    DSEC_CHECK(write_all(file.get(), bytes));
    DSEC_SYS(lseek(file.get(), 0, SEEK_SET), "rewind the input");
  }
  DSEC_SYS(fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK), "seal");
  return {};
}

// No fork slips past kill(-1). With the call's as its effective user alone, the helper may signal
// just the call's processes, and they may not signal it.
void kill_callers() {
  if (clone_process(0) == 0) {
    if (setresuid(-1, kCaller, -1) == 0 && set_capabilities(0)) {
      kill(-1, SIGKILL);
    }
    _exit(0);
  }
}

struct Output {
  Fd pipe;
  Capture capture;

  void read(size_t most = 64 * kKiB) {
    if (const auto bytes = read_available(pipe, most)) {
      capture.add(*bytes);
    } else {
      pipe.reset();
    }
  }

  // Only what is there already, since a writer may have survived.
  void drain() {
    for (size_t left = bytes_waiting(pipe); left > 0;) {
      const size_t piece = std::min<size_t>(left, 64 * kKiB);
      read(piece);
      left -= piece;
    }
  }
};

class Execution {
 public:
  Execution(Bench& bench, Spare& spare, size_t max_output, const Watched& watched)
      : bench_(bench),
        watched_(watched),
        pid_(spare.pid),
        out_{std::move(spare.out.reader), Capture(max_output)},
        err_{std::move(spare.err.reader), Capture(max_output)},
        zygote_(watched.zygote) {}

  Result<protocol::Called> run(Deadline began, Duration timeout, uint64_t earlier_oom_kills) {
    while (!status_ && Clock::now() < began + timeout) {
      DSEC_CHECK(wait(began + timeout));
    }
    const Duration wall = Clock::now() - began;
    const bool timed_out = !status_;
    DSEC_TRY(cleared, clear());

    const uint64_t oom_kills = bench_.workload.oom_kills() - earlier_oom_kills;
    if (zygote_ != watched_.zygote && oom_kills == 0) {
      return fail(Code::internal, "its interpreter was killed");
    }
    const Ending ending =
        timed_out ? kTimedOut : blame_memory(ending_of_status(*status_), oom_kills);
    const Usage usage = bench_.leaf.take_usage();
    out_.drain();
    err_.drain();
    const bool truncated = out_.capture.truncated() || err_.capture.truncated();
    return protocol::Called{
        .finished = {.outcome = ending.outcome,
                     .exit_code = ending.exit_code,
                     .out = out_.capture.take(),
                     .err = err_.capture.take(),
                     .truncated = truncated,
                     .wall_us = static_cast<uint64_t>(wall / 1us),
                     .cpu_us = usage.cpu_us,
                     .stall_known = usage.stalled_us.has_value(),
                     .stalled_us = usage.stalled_us.value_or(0),
                     .oom_kills = static_cast<uint32_t>(oom_kills)},
        .peak_memory_bytes = peak_memory_bytes_,
        // The server tells whose limit was hit by a mark that stays, so it needs a new worker.
        .spent = !cleared || oom_kills > 0};
  }

 private:
  Result<> wait(Deadline deadline) {
    pollfd watched[] = {{out_.pipe.get(), POLLIN, 0},
                        {err_.pipe.get(), POLLIN, 0},
                        {watched_.deaths.get(), POLLIN, 0},
                        {zygote_ != nullptr ? zygote_->socket() : -1, POLLIN, 0},
                        {watched_.server, POLLIN, 0}};
    const Duration left = std::max(deadline - Clock::now(), Duration::zero());
    const timespec patience{left / 1s, left % 1s / 1ns};
    DSEC_SYS(TEMP_FAILURE_RETRY(ppoll(watched, std::size(watched), &patience, nullptr)), "poll");
    const auto& [out, err, deaths, zygote, server] = watched;
    if (out.revents != 0) {
      out_.read();
    }
    if (err.revents != 0) {
      err_.read();
    }
    if (zygote.revents != 0) {
      hear_zygote();
    }
    if (deaths.revents != 0) {
      reap();
    }
    return server.revents == 0 ? ok() : fail(Code::internal, "the server has gone");
  }

  // If the zygote dies, the call becomes a child of this process.
  void hear_zygote() {
    if (const auto exit = zygote_->read_exit()) {
      note(pid_, *exit);
    } else {
      zygote_ = nullptr;
    }
  }

  void reap() {
    read_available(watched_.deaths);
    int status = 0;
    rusage usage{};
    for (pid_t pid = 0; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;) {
      if (!WIFSTOPPED(status)) {
        note(pid, {status, static_cast<uint64_t>(usage.ru_maxrss) * kKiB});
      }
    }
    // The zygote died between reaping the call and saying so.
    if (!status_ && watched_.zygote != nullptr && bench_.workload.process_count() == 0) {
      status_ = SIGKILL;
    }
  }

  void note(pid_t pid, const Exit& exit) {
    peak_memory_bytes_ = std::max(peak_memory_bytes_, exit.peak_memory_bytes);
    if (pid == pid_ && !status_) {
      status_ = exit.wait_status;
    }
  }

  // Ends and reaps what the call has left running. False if some of it will not go.
  Result<bool> clear() {
    const Workload& workload = bench_.workload;
    if (status_ && workload.process_count() == (zygote_ != nullptr ? 1 : 0)) {
      return true;
    }
    kill_callers();
    for (const Deadline give_up = after(kDyingPatience); Clock::now() < give_up;) {
      DSEC_CHECK(wait(after(1ms)));
      const uint64_t count = workload.process_count();
      if (status_ && count == (zygote_ != nullptr ? zygote_->count_threads() : 0)) {
        return true;
      }
    }
    return false;
  }

  Bench& bench_;
  const Watched& watched_;
  pid_t pid_;
  Output out_;
  Output err_;
  const Zygote* zygote_;  // Null once it has died.
  std::optional<int> status_;
  uint64_t peak_memory_bytes_ = 0;
};

}  // namespace

Result<protocol::Called> execute(Bench& bench, Spare spare, const protocol::Call& call,
                                 std::string_view orders, const Watched& watched) {
  DSEC_CHECK(fill_input(spare.input, call.input));
  const uint64_t oom_kills = bench.workload.oom_kills();
  const Deadline began = Clock::now();
  DSEC_CHECK(write_all(spare.orders.writer.get(), orders));
  spare.orders.writer.reset();
  Execution execution(bench, spare, call.max_output_bytes, watched);
  return execution.run(began, std::chrono::milliseconds(call.timeout_ms), oom_kills);
}

}  // namespace dsec::agent
