#include "agent/fncall/worker.h"

#include <malloc.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "agent/fncall/drivers.h"
#include "agent/fncall/execution.h"
#include "agent/fncall/scratch.h"
#include "agent/runtime/launch.h"

namespace dsec::agent {
namespace {

using protocol::Call;
using protocol::Called;

// Nothing after it is read, so no buffer stays behind.
template <class Message>
Result<Message> receive(const Fd& server) {
  char head[wire::kHeaderSize];
  DSEC_TRY(head_size, read_up_to(server.get(), head, sizeof head));
  if (head_size < sizeof head) {
    return fail(Code::internal, "the server has gone");
  }
  DSEC_TRY(header, wire::parse_header({head, sizeof head}, protocol::kLargestCall));
  wire::Frame frame{header.type, std::string(header.payload_size, '\0')};
  DSEC_TRY(size, read_up_to(server.get(), frame.payload.data(), frame.payload.size()));
  if (size < frame.payload.size()) {
    return fail(Code::internal, "the server has gone");
  }
  return wire::holds<protocol::Expire>(frame) ? receive<Message>(server)
                                              : wire::decode<Message>(frame);
}

std::vector<std::string> environment_of(const Surroundings& surroundings) {
  // A zygote's forks cannot differ in their hash seed, so no call's does.
  std::vector<std::string> env = {
      "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
      "HOSTNAME=sandbox",
      "HOME=/tmp",
      "USER=nobody",
      "LOGNAME=nobody",
      "PYTHONHASHSEED=0"};
  for (const std::string& entry : surroundings.env) {
    set_variable(env, entry);
  }
  return env;
}

class Worker {
 public:
  Worker(const Surroundings& surroundings, const Fd& server, Fd deaths)
      : bench_{Workload(surroundings), {}, environment_of(surroundings)},
        server_(server),
        deaths_(std::move(deaths)) {}

  Result<> serve() {
    DSEC_TRY(warning, prepare());
    while (true) {
      DSEC_CHECK(scratch_.wipe());
      DSEC_TRY(spare, zygote_ ? zygote_->fork_spare() : fork_spare(bench_));
      bench_.leaf.take_usage();
      DSEC_CHECK(send(protocol::Ready{std::exchange(warning, {})}));
      DSEC_TRY(is_fit, take_call(std::move(spare)));
      if (!is_fit) {
        return {};
      }
    }
  }

 private:
  template <class Message>
  Result<> send(const Message& message) const {
    return write_all(server_.get(), wire::encode(message));
  }

  // Gives a warning, or nothing.
  Result<std::string> prepare() {
    DSEC_TRY(request, receive<protocol::Prepare>(server_));
    DSEC_TRY(leaf, bench_.workload.take_leaf());
    bench_.leaf = std::move(leaf);
    bench_.workload.refresh_meminfo();
    DSEC_CHECK(set_up_drivers(bench_, request));
    DSEC_TRY(scratch, Scratch::mount(bench_.workload.surroundings().memory_bytes / 2));
    scratch_ = std::move(scratch);
    DSEC_SYS(chdir(protocol::kCallFolder.data()), "enter the call's folder");
    if (request.python.empty()) {
      return "";
    }
    auto zygote = Zygote::start(bench_, request);
    if (zygote) {
      zygote_ = std::move(*zygote);
      return "";
    }
    // Calls are then slower, and as right.
    kill(-1, SIGKILL);
    while (waitpid(-1, nullptr, __WALL) > 0) {
    }
    return zygote.error().code == Code::not_found ? "" : zygote.error().message;
  }

  // Gives whether the worker can take another.
  Result<bool> take_call(Spare spare) {
    DSEC_TRY(call, receive<Call>(server_));
    DSEC_CHECK(scratch_.place(call.files));
    DSEC_TRY(orders, zygote_ ? Zygote::orders(call) : exec_orders(bench_, call));
    const Watched watched{server_.get(), deaths_, zygote_ ? &*zygote_ : nullptr};
    return execute(bench_, std::move(spare), call, orders, watched, [&](Called& called) {
      return add_artefacts(call, called).and_then([&] { return send(called); });
    });
  }

  Result<> add_artefacts(const Call& call, Called& called) const {
    if (called.finished.exit_code != 0 || call.artefacts.empty()) {
      return {};
    }
    auto artefacts = scratch_.collect(call.artefacts);
    if (artefacts) {
      called.artefacts = std::move(*artefacts);
    } else if (artefacts.error().code == Code::too_large) {
      // The code decides how large its program is, so this is a failed compilation.
      called.finished.exit_code = 1;
      called.finished.err += cat("dsec: ", artefacts.error().message, "\n");
    } else {
      return Failure(artefacts.error());
    }
    return {};
  }

  Bench bench_;
  const Fd& server_;
  Fd deaths_;
  Scratch scratch_;
  std::optional<Zygote> zygote_;
};

Result<Fd> accept_server(Fd listener) {
  constexpr int kPatienceMs = 60'000;
  pollfd watched{listener.get(), POLLIN, 0};
  poll(&watched, 1, kPatienceMs);
  return own_fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept the server");
}

}  // namespace

// It sets no signal handler, so as PID 1 it gets no signal from inside.
Result<> run_worker(Surroundings surroundings) {
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  sigprocmask(SIG_BLOCK, &children, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  // Set, it no longer grows, so a large call's buffers always go back to the kernel.
  mallopt(M_MMAP_THRESHOLD, 128 * kKiB);
  DSEC_TRY(deaths, own_fd(signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
  DSEC_TRY(server, accept_server(std::move(surroundings.listener)));

  auto served = Worker(surroundings, server, std::move(deaths)).serve();
  if (!served) {
    std::ignore = write_all(server.get(), wire::encode(protocol::failed(served.error())));
  }
  return served;
}

}  // namespace dsec::agent
