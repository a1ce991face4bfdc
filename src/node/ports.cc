#include "node/ports.h"

#include <sys/socket.h>

#include "os/socket.h"

namespace dsec {
namespace {

// A loopback connection is made or refused at once, unless the listener's queue is full.
constexpr Duration kAcceptPatience = 20s;

Failure explain_dial(const Error& error, const Sandbox& sandbox, uint16_t port) {
  const std::string place = cat("port ", port, " of sandbox ", sandbox.record.id);
  switch (error.os_error) {
    case 0:
      return Failure(error);
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
      return fail(Code::no_capacity, "the server cannot reach ", place, " now: ", error.message,
                  "; try again");
    case ECONNREFUSED:
      return fail(Code::port_closed, "nothing listens on ", place, "; start the service, on ",
                  "127.0.0.1, ::1 or 0.0.0.0, and wait until it is up");
    default:
      return fail(Code::port_failed, place,
                  " takes no connection: ", std::strerror(error.os_error));
  }
}

}  // namespace

class Ports::Link final : public http::Upstream {
 public:
  Link(Fd socket, Ports& ports, SandboxPtr sandbox, std::shared_ptr<void> place)
      : Upstream(std::move(socket), from_seconds(ports.policy_.idle_s)),
        pauses_(ports.pauses_),
        sandbox_(std::move(sandbox)),
        instance_(sandbox_->instance),
        place_(std::move(place)) {
    note_activity();
  }

 private:
  Task<Result<>> wake() override {
    DSEC_CO_CHECK(check());
    co_return co_await pauses_.wake(sandbox_);
  }

  Result<> check() override {
    if (!sandbox_->live()) {
      return Failure(sandbox_->gone());
    }
    if (sandbox_->instance != instance_.lock()) {
      return fail(Code::port_failed, "the sandbox was rolled back; connect again");
    }
    note_activity();
    return {};
  }

  // Not as Busy, which would keep it from a rollback.
  void note_activity() {
    if (!sandbox_->paused()) {
      sandbox_->last_active = std::max(sandbox_->last_active, after(kCheckEvery + 500ms));
    }
  }

  Pauses& pauses_;
  SandboxPtr sandbox_;
  std::weak_ptr<Instance> instance_;
  std::shared_ptr<void> place_;
};

Result<std::shared_ptr<void>> Ports::take_place(const std::string& id) {
  const auto counted = open_by_sandbox_.find(id);
  if (counted != open_by_sandbox_.end() && counted->second >= policy_.max_per_sandbox) {
    return fail(Code::quota_exceeded, "sandbox ", id, " has ", counted->second,
                " connections to its ports (ports.max_per_sandbox); close some");
  }
  if (open_ >= policy_.max_connections) {
    return fail(Code::no_capacity, "the node has ", open_,
                " connections to ports (ports.max_connections); try again");
  }
  ++open_;
  ++open_by_sandbox_[id];
  return std::shared_ptr<void>(nullptr, [this, id](void*) {
    --open_;
    if (--open_by_sandbox_[id] == 0) {
      open_by_sandbox_.erase(id);
    }
  });
}

Task<Result<Fd>> Ports::dial_container(const Instance& instance, int family, uint16_t port) {
  const auto make = [&] { return instance.socket_inside(family); };
  DSEC_CO_TRY(made, co_await makers_.run(make));
  DSEC_CO_CHECK(begin_loopback_connection(made.get(), family, port));
  Stream stream(std::move(made));
  DSEC_CO_CHECK(co_await stream.wait_connected(after(kAcceptPatience)));
  co_return stream.release();
}

Task<Result<Fd>> Ports::dial(std::shared_ptr<Instance> instance, uint16_t port) {
  if (Machine* machine = instance->machine()) {
    co_return co_await machine->connect_port(port, after(kAcceptPatience));
  }
  auto first = co_await dial_container(*instance, AF_INET, port);
  if (first || first.error().os_error != ECONNREFUSED) {
    co_return first;
  }
  // There may be no IPv6 at all.
  auto second = co_await dial_container(*instance, AF_INET6, port);
  co_return second ? std::move(second) : std::move(first);
}

Task<Result<std::unique_ptr<http::Upstream>>> Ports::connect(SandboxPtr sandbox, uint16_t port) {
  DSEC_CO_TRY(place, take_place(sandbox->record.id));
  const Busy busy(sandbox);
  for (int tries_left = 2;; --tries_left) {
    DSEC_CO_CHECK(co_await pauses_.wake(sandbox));
    if (!sandbox->live()) {
      co_return Failure(sandbox->gone());
    }
    const Duration still_before = sandbox->stood_still();
    auto socket = co_await dial(sandbox->instance, port);
    if (!socket) {
      co_await pauses_.sandboxes().check_alive(sandbox);
    }
    if (!sandbox->live()) {
      co_return Failure(sandbox->gone());
    }
    if (socket) {
      co_return std::make_unique<Link>(std::move(*socket), *this, sandbox, std::move(place));
    }
    // A VM that was paused meanwhile could not answer.
    if (sandbox->stood_still() == still_before || tries_left == 0) {
      co_return explain_dial(socket.error(), *sandbox, port);
    }
  }
}

}  // namespace dsec
