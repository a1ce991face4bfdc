#include "agent/runtime/agent.h"

#include <malloc.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "agent/protocol/startup.h"
#include "agent/runtime/background.h"
#include "agent/runtime/fresh_command.h"
#include "agent/runtime/network_files.h"
#include "agent/runtime/shell.h"
#include "agent/runtime/transfer.h"

namespace dsec::agent {
namespace {

using protocol::Type;

constexpr size_t kEndedKept = 32;
constexpr Duration kMeminfoPeriod = 250ms;

class Agent {
 public:
  Agent(Surroundings surroundings, Fd child_signals)
      : surroundings_(std::move(surroundings)), child_signals_(std::move(child_signals)) {
    workload_.refresh_meminfo();
  }

  void turn() {
    Poller poller;
    poller.want(surroundings_.listener, POLLIN);
    poller.want(child_signals_, POLLIN);
    for (const Peer& peer : peers_) {
      peer->wait_on(poller);
    }
    sink_.wait_on(poller);
    for_each_activity([&](Activity& activity) { activity.wait_on(poller); });
    poller.wake_at(meminfo_due_);
    poller.wait();

    if (poller.ready(child_signals_)) {
      reap();
    }
    serve_peers(poller);
    sink_.advance(poller);
    for_each_activity([&](Activity& activity) { activity.advance(poller); });
    tidy();
  }

 private:
  template <class Visit>
  void for_each_activity(Visit visit) {
    for (const auto& activity : one_offs_) {
      visit(*activity);
    }
    for (const auto& [name, shell] : shells_) {
      visit(*shell);
    }
    for (const auto& [id, process] : processes_) {
      visit(*process);
    }
  }

  size_t running() const {
    size_t count = one_offs_.size();
    for (const auto& [name, shell] : shells_) {
      count += shell->queued();
    }
    for (const auto& [id, process] : processes_) {
      count += process->done() ? 0 : 1;
    }
    return count;
  }

  void reap() {
    // A sandbox can make orphans as fast as they are reaped, so a turn takes only so many.
    constexpr int kMostPerTurn = 1024;
    read_available(child_signals_);
    for (int count = 0; count < kMostPerTurn; ++count) {
      int status = 0;
      const pid_t pid = waitpid(-1, &status, WNOHANG | __WALL);
      if (pid <= 0) {
        workload_.sweep();
        return;
      }
      if (WIFSTOPPED(status)) {
        // It called PTRACE_TRACEME, which made the agent its tracer.
        ptrace(PTRACE_DETACH, pid, 0, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
        continue;
      }
      for_each_activity([&](Activity& activity) { activity.on_exit(pid, status); });
    }
    kill(getpid(), SIGCHLD);
  }

  void serve_peers(const Poller& poller) {
    const size_t known = peers_.size();
    if (poller.ready(surroundings_.listener)) {
      Fd socket(
          accept4(surroundings_.listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        peers_.push_back(std::make_shared<Connection>(std::move(socket)));
      }
    }
    for (size_t index = 0; index < peers_.size(); ++index) {
      const Peer& peer = peers_[index];
      if (index < known && !poller.ready(peer->socket())) {
        continue;
      }
      peer->exchange();
      while (const auto frame = peer->next_frame()) {
        if (const auto handled = dispatch(*frame, peer); !handled) {
          peer->send(protocol::failed(handled.error()));
        }
      }
    }
  }

  Result<> dispatch(const wire::Frame& frame, const Peer& peer) {
    switch (static_cast<Type>(frame.type)) {
      case Type::run:
        return run(frame, peer);
      case Type::forget:
        held_.erase(peer->token);
        spent_.add(peer->token);
        return {};
      case Type::expire:
        if (const auto command = peer->command.lock()) {
          command->expire();
        }
        return {};
      case Type::equip:
        return equip(peer);
      case Type::start:
        return start(frame, peer);
      case Type::list:
        return list(peer);
      case Type::watch:
        return pass_to_process<protocol::Watch>(frame, peer);
      case Type::input:
        return pass_to_process<protocol::Input>(frame, peer);
      case Type::signal:
        return pass_to_process<protocol::Signal>(frame, peer);
      case Type::resize:
        return pass_to_process<protocol::Resize>(frame, peer);
      case Type::kill:
        return pass_to_process<protocol::Kill>(frame, peer);
      case Type::transfer:
        return transfer(frame, peer);
      case Type::limit_writes:
        return limit_writes(frame, peer);
      case Type::hold:
        return hold(frame, peer);
      case Type::set_env:
        return set_env(frame, peer);
      case Type::furnish:
        return furnish(frame, peer);
      default:
        return fail(Code::unsupported, "this sandbox is older than that request; make a new one");
    }
  }

  Result<> check_room() {
    if (running() >= protocol::kMostRunning) {
      return fail(Code::quota_exceeded, "a sandbox runs at most ", protocol::kMostRunning,
                  " commands and processes at once; wait for some to end");
    }
    // With no process about, it is as the last command left it.
    if (workload_.process_count() > 0) {
      workload_.refresh_meminfo();
    }
    meminfo_due_ = WorkClock::after(kMeminfoPeriod);
    return {};
  }

  Result<> run(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::Run>(frame));
    peer->token = request.token;
    if (const auto held = held_.find(request.token); held != held_.end()) {
      held->second->attach(peer);
      peer->command = held->second;
      return {};
    }
    DSEC_CHECK(spent_.check_unused(request.token));
    if (request.only_rejoin) {
      return fail(Code::step_interrupted, "this step never reached its sandbox");
    }
    DSEC_CHECK(check_room());
    const std::string shell_name = request.shell;
    if (shells_.size() >= protocol::kMostShells) {
      std::erase_if(shells_, [](const auto& entry) { return entry.second->empty(); });
    }
    if (!shell_name.empty() && !shells_.contains(shell_name) &&
        shells_.size() >= protocol::kMostShells) {
      return fail(Code::quota_exceeded, "a sandbox has at most ", protocol::kMostShells,
                  " shells; run \"exit\" in one");
    }

    const auto command = std::make_shared<Command>(std::move(request), workload_);
    command->attach(peer);
    peer->command = command;
    if (peer->token != 0) {
      held_[peer->token] = command;
    }
    if (!shell_name.empty()) {
      auto& shell = shells_[shell_name];
      if (!shell) {
        shell = std::make_unique<Shell>(workload_, sink_);
      }
      shell->enqueue(command);
    } else if (auto started = start_fresh_command(command, workload_, sink_)) {
      one_offs_.push_back(std::move(*started));
    } else {
      command->refuse(started.error());
    }
    return {};
  }

  Result<> start(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::Start>(frame));
    for (const auto& [id, process] : processes_) {
      if (request.token != 0 && process->token() == request.token) {
        peer->send(protocol::Processes{{process->state()}});
        return {};
      }
    }
    DSEC_CHECK(spent_.check_unused(request.token));
    DSEC_CHECK(check_room());
    last_process_id_ = std::max(last_process_id_ + 1, request.least_id) - 1;
    DSEC_TRY(process, Background::start(last_process_id_ + 1, request, workload_, sink_, spent_));
    spent_.add(request.token);
    peer->send(protocol::Processes{{process->state()}});
    processes_[++last_process_id_] = std::move(process);
    return {};
  }

  Result<> list(const Peer& peer) const {
    protocol::Processes answer;
    for (const auto& [id, process] : processes_) {
      answer.all.push_back(process->state());
    }
    peer->send(answer);
    return {};
  }

  template <class Request>
  Result<> pass_to_process(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<Request>(frame));
    if constexpr (requires { request.token; }) {
      if (spent_.has(request.token)) {
        peer->send(protocol::Done{});
        return {};
      }
    }
    const auto found = processes_.find(request.process);
    if (found == processes_.end()) {
      return fail(Code::not_found, "process ", request.process, " not found in this sandbox");
    }
    found->second->handle(request, peer);
    return {};
  }

  Result<> transfer(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::Transfer>(frame));
    DSEC_CHECK(check_room());
    DSEC_TRY(helper, start_transfer(request, *peer, workload_));
    one_offs_.push_back(std::move(helper));
    return {};
  }

  Result<> limit_writes(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::LimitWrites>(frame));
    workload_.block_writes(request.blocked);
    peer->send(protocol::Done{});
    return {};
  }

  static Result<> hold(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::Hold>(frame));
    WorkClock::hold(request.held);
    peer->send(protocol::Done{});
    return {};
  }

  Result<> set_env(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::SetEnv>(frame));
    surroundings_.env = std::move(request.env);
    peer->send(protocol::Done{});
    return {};
  }

  Result<> furnish(const wire::Frame& frame, const Peer& peer) {
    DSEC_TRY(request, wire::decode<protocol::Furnish>(frame));
    DSEC_CHECK(place_files(request.files));
    surroundings_.network_env = std::move(request.env);
    peer->send(protocol::Done{});
    return {};
  }

  Result<> equip(const Peer& peer) {
    if (peer->carried.size() < protocol::kActivateFdCount - protocol::kWorkCgroup) {
      return fail(Code::internal, "Equip carries too few descriptors");
    }
    surroundings_.take_cgroups(peer->carried);
    workload_.drop_spare();
    workload_.refresh_meminfo();
    peer->send(protocol::Done{});
    return {};
  }

  // Those whose end has been read do not crowd out the others.
  void forget_oldest_process(bool of_those_seen) {
    std::vector<const Background*> ended;
    for (const auto& [id, process] : processes_) {
      if (process->done() && !process->watched() && process->was_seen_to_end() == of_those_seen) {
        ended.push_back(process.get());
      }
    }
    if (ended.size() > kEndedKept) {
      processes_.erase(std::ranges::min(ended, {}, &Background::ended_at)->state().id);
    }
  }

  void tidy() {
    const size_t peers_gone =
        std::erase_if(peers_, [](const Peer& peer) { return peer->closed(); });
    std::erase_if(one_offs_, [](const auto& activity) { return activity->done(); });
    std::erase_if(shells_, [](const auto& entry) { return entry.second->done(); });
    std::erase_if(held_, [](const auto& entry) { return entry.second->never_ran(); });
    forget_oldest_process(true);
    forget_oldest_process(false);
    if (meminfo_due_ != kNever && (running() == 0 || WorkClock::now() >= meminfo_due_)) {
      workload_.refresh_meminfo();
      meminfo_due_ = running() == 0 ? kNever : WorkClock::after(kMeminfoPeriod);
    }
    if (peers_gone > 0 && peers_.empty()) {
      malloc_trim(0);
    }
  }

  Surroundings surroundings_;
  Fd child_signals_;
  Workload workload_{surroundings_};
  Sink sink_;
  SpentTokens spent_;
  std::vector<Peer> peers_;
  std::vector<std::unique_ptr<Activity>> one_offs_;
  std::map<std::string, std::unique_ptr<Shell>> shells_;
  std::map<uint32_t, std::unique_ptr<Background>> processes_;
  std::map<uint64_t, std::shared_ptr<Command>> held_;
  uint32_t last_process_id_ = 0;
  Deadline meminfo_due_ = kNever;
};

}  // namespace

// The agent sets no signal handler, so as PID 1 it gets no signal from inside.
Result<> run_agent(Surroundings surroundings) {
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  sigprocmask(SIG_BLOCK, &children, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  DSEC_TRY(signals, own_fd(signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
  // Those inherited lie on the host's /dev.
  for (int number = 0; number < 3; ++number) {
    DSEC_TRY(null, open_at(AT_FDCWD, "/dev/null", O_RDWR));
    DSEC_SYS(dup2(null.get(), number), "dup");
  }

  Agent agent(std::move(surroundings), std::move(signals));
  while (true) {
    agent.turn();
  }
}

}  // namespace dsec::agent
