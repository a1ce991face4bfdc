#include "agent/runtime/command.h"

namespace dsec::agent {
namespace {

void read_into(Capture& capture, Fd& pipe) {
  if (const auto bytes = read_available(pipe)) {
    capture.add(*bytes);
  } else {
    pipe.reset();
  }
}

void drain_into(Capture& capture, const Fd& pipe) {
  for (size_t left = bytes_waiting(pipe); left > 0;) {
    const std::string_view bytes = read_available(pipe, left).value_or("");
    if (bytes.empty()) {
      return;
    }
    capture.add(bytes);
    left -= bytes.size();
  }
}

}  // namespace

Command::Command(protocol::Run request, const Workload& workload)
    : request_(std::move(request)),
      workload_(workload),
      out_(request_.max_output_bytes),
      err_(request_.max_output_bytes) {}

void Command::attach(const Peer& peer) {
  if (answer_) {
    tell(*peer);
    return;
  }
  if (began_ && !request_.shell.empty()) {
    peer->send(protocol::Began{});
  }
  peers_.push_back(peer);
}

bool Command::never_ran() const { return answer_ && !answer_->has_value(); }

void Command::begin(Streams streams) {
  streams_ = std::move(streams);
  std::string input = std::move(request_.input);
  input_.add(streams_.in ? std::move(input) : std::string());
  oom_kills_before_ = workload_.oom_kills();
  began_ = WorkClock::now();
  launched();
  if (!request_.shell.empty()) {
    for (const Peer& peer : peers_) {
      peer->send(protocol::Began{});
    }
  }
}

void Command::launched() {
  launched_ = WorkClock::now();
  deadline_ = launched_ + std::chrono::milliseconds(request_.timeout_ms + request_.most_stall_ms);
}

void Command::expire() {
  request_.most_stall_ms = 0;
  if (began_ && deadline_ != kNever) {
    deadline_ = launched_ + std::chrono::milliseconds(request_.timeout_ms);
  }
}

void Command::wait_on(Poller& poller) {
  polled_ = true;
  if (!input_.empty()) {
    poller.want(streams_.in, POLLOUT);
  }
  poller.want(streams_.out, POLLIN);
  poller.want(streams_.err, POLLIN);
  poller.wake_at(deadline_);
}

void Command::pump(const Poller& poller) {
  // This turn's news may be of a descriptor that had the same number, and a FIFO that the shell
  // has yet to open reads as ended.
  if (!polled_) {
    return;
  }
  if (poller.ready(streams_.in)) {
    input_.flush(streams_.in);
  }
  if (input_.empty()) {
    streams_.in.reset();
  }
  if (poller.ready(streams_.out)) {
    read_into(out_, streams_.out);
  }
  if (poller.ready(streams_.err)) {
    read_into(err_, streams_.err);
  }
}

void Command::stop(Sink& sink) {
  if (deadline_ == kNever) {
    return;
  }
  deadline_ = kNever;
  wall_ = WorkClock::now() - *began_;
  drain_into(out_, streams_.out);
  drain_into(err_, streams_.err);
  sink.take(std::move(streams_.out));
  sink.take(std::move(streams_.err));
  streams_.in.reset();
  input_ = Outbox();
}

void Command::finish(const Result<Ending>& ending, const Usage& usage, bool shell_reset) {
  if (!ending) {
    answer(Failure(ending.error()));
    return;
  }
  const uint64_t oom_kills = began_ ? workload_.oom_kills() - oom_kills_before_ : 0;
  const Ending blamed = blame_memory(*ending, oom_kills);
  answer(protocol::Finished{
      .outcome = blamed.outcome,
      .exit_code = blamed.exit_code,
      .out = out_.take(),
      .err = err_.take(),
      .truncated = out_.truncated() || err_.truncated(),
      .shell_reset = shell_reset,
      .wall_us = static_cast<uint64_t>(wall_ / 1us),
      .cpu_us = usage.cpu_us,
      .oom_kills = static_cast<uint32_t>(oom_kills),
      .output_bytes = out_.total() + err_.total(),
  });
}

void Command::refuse(const Error& error) {
  if (error.code != Code::quota_exceeded) {
    answer(Failure(error));
    return;
  }
  constexpr uint8_t kCannotRun = 126;
  (request_.program.merge_stderr ? out_ : err_).add(cat("dsec: ", error.message, "\n"));
  finish(Ending{protocol::Outcome::exited, kCannotRun}, Usage{});
}

void Command::answer(Result<protocol::Finished> answer) {
  answer_ = std::move(answer);
  for (const Peer& peer : std::exchange(peers_, {})) {
    tell(*peer);
  }
}

void Command::tell(Connection& peer) const {
  if (answer_->has_value()) {
    peer.send(answer_->value());
  } else {
    peer.send(protocol::failed(answer_->error()));
  }
}

}  // namespace dsec::agent
