#include "agent/runtime/background.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <csignal>

#include "agent/files/inside.h"

namespace dsec::agent {
namespace {

constexpr size_t kInputBacklog = kMiB;
constexpr Duration kReaderPatience = 30s;

struct Ends {
  Fd in;
  Fd out;
  Fd err;
};

struct Channels {
  Ends ours;
  Ends theirs;
};

void set_size(const Fd& terminal, uint16_t rows, uint16_t columns) {
  const winsize size{rows, columns, 0, 0};
  ioctl(terminal.get(), TIOCSWINSZ, &size);
}

Result<Fd> duplicate(const Fd& fd) { return own_fd(fcntl(fd.get(), F_DUPFD_CLOEXEC, 3), "dup"); }

Result<Channels> open_terminal(const protocol::Start& request, const User& user) {
  auto master = open_inside("/dev/pts/ptmx", O_RDWR);
  if (!master) {
    return fail(Code::quota_exceeded, "no free terminal: ", master.error().message);
  }
  int locked = 0;
  DSEC_SYS(ioctl(master->get(), TIOCSPTLCK, &locked), "unlock a terminal");
  DSEC_TRY(peer, own_fd(ioctl(master->get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "pty"));
  DSEC_SYS(fchown(peer.get(), user.uid, static_cast<gid_t>(-1)), "give away a terminal");
  set_size(*master, request.rows, request.columns);
  DSEC_TRY(keyboard, duplicate(*master));
  DSEC_TRY(screen, duplicate(peer));
  return Channels{{std::move(keyboard), std::move(*master)}, {std::move(peer), std::move(screen)}};
}

Result<Channels> open_pipes(bool merge_stderr) {
  DSEC_TRY(in, make_stdio_pipe(false));
  DSEC_TRY(out, make_stdio_pipe(true));
  DSEC_TRY(err, merge_stderr ? Pipe{} : make_stdio_pipe(true));
  return Channels{{std::move(in.writer), std::move(out.reader), std::move(err.reader)},
                  {std::move(in.reader), std::move(out.writer), std::move(err.writer)}};
}

}  // namespace

Background::Background(Child child, Workload& workload, Sink& sink, SpentTokens& spent)
    : child_(std::move(child)),
      workload_(workload),
      sink_(sink),
      spent_(spent),
      oom_kills_before_(workload.oom_kills()) {}

Background::~Background() {
  child_.leaf().spoil();
  workload_.give_back(std::move(child_.leaf()));
}

Result<std::unique_ptr<Background>> Background::start(uint32_t id, const protocol::Start& request,
                                                      Workload& workload, Sink& sink,
                                                      SpentTokens& spent) {
  const bool terminal = request.rows > 0;
  DSEC_TRY(launch, plan_launch(request.program, workload.surroundings()));
  const auto names_terminal = [](const std::string& entry) { return entry.starts_with("TERM="); };
  if (terminal && std::ranges::none_of(launch.env, names_terminal)) {
    launch.env.emplace_back("TERM=xterm-256color");
  }
  DSEC_TRY(channels, terminal ? open_terminal(request, launch.user)
                              : open_pipes(request.program.merge_stderr));
  auto& [ours, theirs] = channels;
  const Wiring wiring{theirs.in.get(), theirs.out.get(),
                      (theirs.err ? theirs.err : theirs.out).get(), terminal};
  DSEC_TRY(child, Child::start(workload, launch, wiring));

  std::unique_ptr<Background> process(new Background(std::move(child), workload, sink, spent));
  process->state_ = {
      .id = id, .pid = static_cast<uint32_t>(process->child_.pid()), .running = true};
  process->token_ = request.token;
  process->terminal_ = terminal;
  process->keep_output_ = request.keep_output;
  if (request.timeout_ms > 0) {
    process->deadline_ = WorkClock::after(std::chrono::milliseconds(request.timeout_ms));
  }
  if (request.awaits_reader) {
    process->awaited_until_ = WorkClock::after(kReaderPatience);
  }
  process->no_input_ = request.no_input && !terminal;
  process->in_ = process->no_input_ ? Fd() : std::move(ours.in);
  process->out_ = std::move(ours.out);
  process->err_ = std::move(ours.err);
  return process;
}

void Background::handle(const protocol::Watch& request, const Peer& peer) {
  peer->send(protocol::Done{});
  watchers_.push_back({peer, request.resumes ? delivered_ : request.offset});
  awaited_until_ = kNever;
}

void Background::handle(const protocol::Input& request, const Peer& peer) {
  if (no_input_ && !request.bytes.empty()) {
    peer->send(protocol::Failed{Code::invalid_request, "this process was started without stdin"});
    return;
  }
  waiting_input_.push_back({request, peer, WorkClock::after(protocol::kInputPatience)});
}

void Background::handle(const protocol::Signal& request, const Peer& peer) {
  // Just after the fork, the child has no group of its own yet.
  if (!child_.exited() && kill(-child_.pid(), request.number) < 0) {
    kill(child_.pid(), request.number);
  }
  spent_.add(request.token);
  peer->send(protocol::Done{});
}

void Background::handle(const protocol::Resize& request, const Peer& peer) {
  if (!terminal_) {
    peer->send(protocol::Failed{Code::invalid_request, "this process has no terminal to resize"});
    return;
  }
  set_size(in_, request.rows, request.columns);
  peer->send(protocol::Done{});
}

void Background::handle(const protocol::Kill&, const Peer& peer) {
  child_.kill();
  killers_.push_back(peer);
}

bool Background::has_room() {
  uint64_t slowest = keep_output_ || is_awaited() ? delivered_ : UINT64_MAX;
  for (const Watcher& watcher : watchers_) {
    slowest = std::min(slowest, watcher.offset);
  }
  return log_.make_room(slowest);
}

void Background::wait_on(Poller& poller) {
  if (has_room()) {
    poller.want(out_, POLLIN);
    poller.want(err_, POLLIN);
  }
  if (!input_.empty()) {
    poller.want(in_, POLLOUT);
  }
  if (!waiting_input_.empty()) {
    poller.wake_at(waiting_input_.front().deadline);
  }
  if (state_.running || !killers_.empty()) {
    child_.wait_on(poller);
  }
  poller.wake_at(std::min(deadline_, awaited_until_));
}

size_t Background::read_from(Fd& stream, size_t most) {
  const auto bytes = read_available(stream, most);
  if (!bytes) {
    stream.reset();
    return 0;
  }
  log_.add(&stream == &err_, *bytes);
  return bytes->size();
}

void Background::advance(const Poller& poller) {
  for (Fd* stream : {&out_, &err_}) {
    if (poller.ready(*stream)) {
      read_from(*stream);
    }
  }
  if (WorkClock::now() >= awaited_until_) {
    awaited_until_ = kNever;
  }
  if (poller.began() >= deadline_ && !child_.exited()) {
    deadline_ = kNever;
    timed_out_ = true;
    child_.kill();
  }
  if (state_.running || !killers_.empty()) {
    if (const auto ending = child_.ending()) {
      end(*ending);
    }
  }
  feed_input();
  feed_watchers();
}

void Background::end(const Result<Ending>& ending) {
  if (state_.running) {
    for (Fd* stream : {&out_, &err_}) {
      // A terminal does not say how much is on its way, but never holds more than this.
      size_t left = terminal_ ? 128 * kKiB : bytes_waiting(*stream);
      for (size_t count = 1; left > 0 && count > 0; left -= count) {
        count = read_from(*stream, left);
      }
      // Closing a terminal hangs it up, as closing its window would.
      sink_.take(terminal_ ? Fd() : std::move(*stream));
      stream->reset();
    }
    if (!ending) {
      failure_ = ending.error();
    }
    const Ending own = timed_out_ ? kTimedOut : ending.value_or(Ending{.exit_code = 126});
    const Ending blamed = blame_memory(own, workload_.oom_kills() - oom_kills_before_);
    state_ = {state_.id, state_.pid, false, blamed.outcome, blamed.exit_code};
    in_.reset();
    deadline_ = kNever;
    ended_at_ = WorkClock::now();
  }
  for (const Peer& killer : std::exchange(killers_, {})) {
    killer->send(protocol::Done{});
  }
}

void Background::feed_input() {
  input_.flush(in_);
  while (!waiting_input_.empty()) {
    WaitingInput& next = waiting_input_.front();
    if (spent_.has(next.request.token)) {
      next.peer->send(protocol::Done{});
    } else if (input_.size() < kInputBacklog) {
      spent_.add(next.request.token);
      if (!close_input_) {
        input_.add(std::move(next.request.bytes));
        input_.add(terminal_ && next.request.close ? "\x04" : "");
        close_input_ = !terminal_ && next.request.close;
      }
      input_.flush(in_);
      next.peer->send(protocol::Done{});
    } else if (WorkClock::now() >= next.deadline) {
      next.peer->send(protocol::Failed{Code::quota_exceeded,
                                       "the process has not read its earlier input; try again"});
    } else {
      break;
    }
    waiting_input_.pop_front();
  }
  if (close_input_ && input_.empty()) {
    in_.reset();
  }
}

void Background::feed_watchers() {
  std::erase_if(watchers_, [&](Watcher& watcher) {
    while (!watcher.peer->closed() && !watcher.peer->busy()) {
      const auto piece = log_.piece_at(watcher.offset);
      if (!piece) {
        if (failure_) {
          watcher.peer->send(protocol::failed(*failure_));
        } else if (!state_.running) {
          watcher.peer->send(protocol::Processes{{state_}});
        }
        was_seen_to_end_ = !state_.running;
        return was_seen_to_end_;
      }
      watcher.peer->send(*piece);
      watcher.offset = piece->offset + piece->bytes.size();
      delivered_ = std::max(delivered_, watcher.offset);
    }
    return watcher.peer->closed();
  });
}

}  // namespace dsec::agent
