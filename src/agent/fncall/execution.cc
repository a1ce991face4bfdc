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
  const auto helper = clone_process(0);
  if (helper == 0) {
    if (setresuid(-1, kCaller, -1) == 0 && set_capabilities(0)) {
      kill(-1, SIGKILL);
    }
    _exit(0);
  }
  // They may all end by themselves first, and a helper that came late would hit the next call.
  if (helper) {
    TEMP_FAILURE_RETRY(waitpid(*helper, nullptr, 0));
  }
}

// The latest that this namespace has handed out.
std::optional<pid_t> last_pid() {
  const std::string load = read_file(AT_FDCWD, "/proc/loadavg").value_or("");
  return parse_number<pid_t>(trim(std::string_view(load).substr(load.rfind(' ') + 1)));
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
  Execution(Bench& bench, Spare& spare, const protocol::Call& call, const Watched& watched)
      : bench_(bench),
        call_(call),
        watched_(watched),
        pid_(spare.pid),
        out_{std::move(spare.out.reader), Capture(call.max_output_bytes)},
        err_{std::move(spare.err.reader), Capture(call.max_output_bytes)},
        socket_(std::move(spare.orders.ours)),
        zygote_(watched.zygote),
        earlier_oom_kills_(bench.workload.oom_kills()) {}

  Result<bool> run(std::string_view orders, const Answer& answer) {
    const Deadline began = Clock::now();
    const auto deadline = [&] {
      return began +
             std::chrono::milliseconds(call_.timeout_ms + (is_expired_ ? 0 : call_.most_stall_ms));
    };
    DSEC_CHECK(write_all(socket_.get(), orders));
    if (zygote_ == nullptr || call_.has_device) {
      socket_.reset();
    }
    // It has timed out only if a look that began after its deadline finds it running.
    for (Deadline looked = began; !status_ && !farewell_ && looked < deadline();) {
      looked = Clock::now();
      DSEC_CHECK(wait(deadline()));
    }
    const Duration wall = Clock::now() - began;
    socket_.reset();
    return farewell_ ? answer_then_clear(wall, answer) : clear_then_answer(wall, answer);
  }

 private:
  Result<bool> clear_then_answer(Duration wall, const Answer& answer) {
    const std::optional<int> status = status_;
    DSEC_TRY(cleared, clear());
    DSEC_TRY(called, describe(status, wall));
    called.spent = called.spent || !cleared;
    DSEC_CHECK(answer(called));
    return !called.spent;
  }

  Result<bool> answer_then_clear(Duration wall, const Answer& answer) {
    DSEC_TRY(called, describe(W_EXITCODE(*farewell_, 0), wall));
    DSEC_CHECK(answer(called));
    kill(pid_, SIGKILL);
    for (const Deadline give_up = after(kDyingPatience); !status_ && Clock::now() < give_up;) {
      DSEC_CHECK(wait(give_up));
    }
    DSEC_TRY(cleared, clear());
    return cleared && !called.spent && bench_.workload.oom_kills() == earlier_oom_kills_;
  }

  // With no status, it timed out.
  Result<protocol::Called> describe(std::optional<int> status, Duration wall) {
    const uint64_t oom_kills = bench_.workload.oom_kills() - earlier_oom_kills_;
    if (zygote_ != watched_.zygote && oom_kills == 0) {
      return fail(Code::internal, "its interpreter was killed");
    }
    const Ending ending = status ? blame_memory(ending_of_status(*status), oom_kills) : kTimedOut;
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
                     .oom_kills = static_cast<uint32_t>(oom_kills)},
        .peak_memory_bytes = peak_memory_bytes_,
        // The server tells whose limit was hit by a mark that stays, so it needs a new worker.
        .spent = oom_kills > 0};
  }

  Result<> wait(Deadline deadline) {
    pollfd watched[] = {{out_.pipe.get(), POLLIN, 0},
                        {err_.pipe.get(), POLLIN, 0},
                        {watched_.deaths.get(), POLLIN, 0},
                        {zygote_ != nullptr ? zygote_->socket() : -1, POLLIN, 0},
                        {socket_.get(), POLLIN, 0},
                        {watched_.server, POLLIN, 0}};
    const Duration left = std::max(deadline - Clock::now(), Duration::zero());
    const timespec patience{left / 1s, left % 1s / 1ns};
    DSEC_SYS(TEMP_FAILURE_RETRY(ppoll(watched, std::size(watched), &patience, nullptr)), "poll");
    const auto& [out, err, deaths, zygote, call, server] = watched;
    if (out.revents != 0) {
      out_.read();
    }
    if (err.revents != 0) {
      err_.read();
    }
    if (call.revents != 0) {
      hear_farewell();
    }
    if (zygote.revents != 0) {
      hear_zygote();
    }
    if (deaths.revents != 0) {
      reap();
    }
    return server.revents == 0 ? ok() : hear_server();
  }

  Result<> hear_server() {
    const std::string expire = wire::encode(protocol::Expire{});
    std::string said(expire.size(), '\0');
    if (!read_up_to(watched_.server, said.data(), said.size()) || said != expire) {
      return fail(Code::internal, "the server has gone");
    }
    is_expired_ = true;
    return {};
  }

  // A zygote's fork says its exit code, and waits. That can stand for its exit if it has made no
  // process or thread, whose memory is not known before they are reaped.
  void hear_farewell() {
    uint8_t code = 0;
    if (::read(socket_.get(), &code, 1) == 1 && last_pid() == pid_) {
      peak_memory_bytes_ = status_number(pid_, "VmHWM:") * kKiB;
      farewell_ = peak_memory_bytes_ > 0 ? std::optional(code) : std::nullopt;
    }
    if (!farewell_) {
      socket_.reset();
    }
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
  const protocol::Call& call_;
  const Watched& watched_;
  pid_t pid_;
  Output out_;
  Output err_;
  Fd socket_;
  const Zygote* zygote_;  // Null once it has died.
  uint64_t earlier_oom_kills_;
  std::optional<int> status_;
  std::optional<uint8_t> farewell_;
  uint64_t peak_memory_bytes_ = 0;
  bool is_expired_ = false;
};

}  // namespace

Result<bool> execute(Bench& bench, Spare spare, const protocol::Call& call, std::string_view orders,
                     const Watched& watched, const Answer& answer) {
  DSEC_CHECK(fill_input(spare.input, call.input));
  return Execution(bench, spare, call, watched).run(orders, answer);
}

}  // namespace dsec::agent
