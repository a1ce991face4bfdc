#include "node/fncall/pools.h"

#include <algorithm>

#include "backend/container/container_backend.h"
#include "base/log.h"

namespace dsec {
namespace {

// A worker needs about a millisecond to get ready again, unless its last call left a lot.
constexpr Duration kRecoveryPatience = 100ms;

InstanceSpec specify(const WorkerKind& kind, const FnCallPolicy& policy) {
  const double cores = std::thread::hardware_concurrency();
  InstanceSpec spec{.layers = kind.stack->image_mounts(),
                    .env = kind.stack->image.env,
                    .workdir = std::string(protocol::kCallFolder),
                    .limits = {kind.memory_bytes, cores, kind.memory_bytes, policy.pids_limit}};
  if (kind.gpu != nullptr) {
    spec.env.insert(spec.env.end(), kind.gpu->env.begin(), kind.gpu->env.end());
  }
  return spec;
}

}  // namespace

CallWorkerPtr Pools::take_idle(const WorkerKind& kind) {
  for (auto place = idle_.end(); place != idle_.begin();) {
    if ((*--place)->kind != kind) {
      continue;
    }
    CallWorkerPtr worker = std::move(*place);
    place = idle_.erase(place);
    if (worker->instance->alive()) {
      return worker;
    }
    retire(std::move(worker));
  }
  return nullptr;
}

Task<Result<CallWorkerPtr>> Pools::take(const WorkerKind& kind, Deadline deadline,
                                        const Abandoned& abandoned) {
  const Deadline give_up = after(kRecoveryPatience);
  while (true) {
    if (CallWorkerPtr worker = take_idle(kind)) {
      co_return std::move(worker);
    }
    const auto found = prospects_.find(kind);
    if (found == prospects_.end() || found->second.recovering <= found->second.awaited ||
        Clock::now() >= give_up) {
      co_return co_await start(kind, deadline, abandoned);
    }
    Prospects& prospects = found->second;
    ++prospects.awaited;
    // With one more, they take turns: one gets ready while the other has a call.
    if (prospects.recovering == 1 && !std::exchange(prospects.growing, true)) {
      spawn(grow(kind));
    }
    prospects.changed.clear();
    co_await prospects.changed.wait(give_up);
    --prospects.awaited;
    settle(kind);
  }
}

void Pools::settle(const WorkerKind& kind) {
  const auto found = prospects_.find(kind);
  const Prospects& prospects = found->second;
  if (prospects.recovering == 0 && prospects.awaited == 0 && !prospects.growing) {
    prospects_.erase(found);
  }
}

Task<> Pools::grow(WorkerKind kind) {
  const Abandoned never = [] { return false; };
  if (auto worker = co_await start(kind, Clock::now(), never)) {
    keep(std::move(*worker));
  }
  Prospects& prospects = prospects_.at(kind);
  prospects.growing = false;
  prospects.changed.set();
  settle(kind);
}

Task<> Pools::recover(CallWorkerPtr worker) {
  const WorkerKind kind = worker->kind;
  Prospects& prospects = prospects_[kind];
  ++prospects.recovering;
  if (const auto ready = co_await worker->link->recover()) {
    keep(std::move(worker));
  } else {
    retire(std::move(worker));
  }
  --prospects.recovering;
  prospects.changed.set();
  settle(kind);
}

void Pools::keep(CallWorkerPtr worker) {
  worker->idle_since = Clock::now();
  idle_.push_back(std::move(worker));
  if (idle_.size() > policy_.max_idle || admission_.is_short_of_room()) {
    retire_oldest();
  }
}

void Pools::retire_oldest() {
  retire(std::move(idle_.front()));
  idle_.pop_front();
}

void Pools::retire(CallWorkerPtr worker, std::shared_ptr<const void> held) {
  worker->link.reset();
  if (held) {
    spawn(end_processes(std::move(worker), std::move(held)));
    return;
  }
  admission_.release(0);
  admission_.tear_down(std::move(worker->instance));
}

// A process can be stuck in a driver for good. Its device is then rightly never handed out again.
Task<> Pools::end_processes(CallWorkerPtr worker, std::shared_ptr<const void> held) {
  const Deadline worrying = after(60s);
  for (bool warned = false; worker->instance->has_processes();) {
    worker->instance->kill_work();
    if (Clock::now() > worrying && !std::exchange(warned, true)) {
      log_warning("a call's processes will not end, so its GPU is not handed out until they do");
    }
    co_await sleep_for(warned ? 1000ms : 5ms);
  }
  held.reset();
  retire(std::move(worker));
}

Task<Result<std::shared_ptr<Instance>>> Pools::start_container(const WorkerKind& kind) {
  const auto fit = [&] { return fncall::worker_fittings(kind.gpu); };
  DSEC_CO_TRY(fittings, co_await fitters_.run(fit));
  const InstanceSpec spec = specify(kind, policy_);
  co_return co_await containers_.start_fitted(spec, fittings);
}

Task<Result<>> Pools::prepare(CallWorker& worker) {
  const WorkerKind& kind = worker.kind;
  DSEC_CO_TRY(socket, worker.instance->connect());
  worker.link.emplace(std::move(socket));
  protocol::Prepare request{kind.python, policy_.preload};
  if (kind.gpu != nullptr) {
    request.links = kind.gpu->links;
    request.library_folders = kind.gpu->library_folders;
  }
  DSEC_CO_TRY(ready, co_await worker.link->prepare(request));
  if (!ready.warning.empty()) {
    log_warning("Python calls in ", quote(kind.stack->image.name), " with ",
                kind.memory_bytes / kMiB, " MiB start cold: ", quote(ready.warning));
  }
  co_return ok();
}

Task<Result<CallWorkerPtr>> Pools::start(const WorkerKind& kind, Deadline deadline,
                                         const Abandoned& abandoned) {
  DSEC_CO_CHECK(co_await admission_.admit(0, deadline, abandoned));
  auto worker = std::make_unique<CallWorker>();
  worker->kind = kind;
  worker->vouched_until = Clock::now();
  auto instance = co_await start_container(kind);
  admission_.started();
  if (!instance) {
    admission_.release(0);
    DSEC_CO_CHECK(co_await store_.check_start(*kind.stack, worker->vouched_until));
    co_return Failure(instance.error());
  }
  worker->instance = std::move(*instance);
  if (const auto prepared = co_await prepare(*worker); !prepared) {
    Error error = co_await explain(*worker, prepared.error());
    retire(std::move(worker));
    co_return Failure(std::move(error));
  }
  co_return std::move(worker);
}

Task<Error> Pools::explain(const CallWorker& worker, Error error) {
  const Ending ending{.exit_code = 1};
  const Deadline since = worker.vouched_until;
  const std::string reader = worker.instance->reader_name();
  const auto unharmed =
      co_await store_.check_call(*worker.kind.stack, reader, since, since, ending);
  if (!unharmed) {
    co_return unharmed.error();
  }
  if (error.code != Code::invalid_request && error.code != Code::too_large) {
    error.code = Code::no_capacity;
    error.message = cat("the call's worker was lost (", error.message, "); send the call again");
  }
  co_return error;
}

Task<> Pools::empty() {
  for (const Deadline latest = after(2s); !prospects_.empty() && Clock::now() < latest;) {
    co_await sleep_for(5ms);
  }
  while (!idle_.empty()) {
    retire_oldest();
  }
}

// Idle workers give way to whoever waits for admission, a worker of another kind included.
Task<> Pools::keep_house() {
  while (true) {
    co_await sleep_for(idle_.empty() ? 1000ms : 200ms);
    const Deadline stale =
        admission_.is_short_of_room() ? Clock::now() : Clock::now() - from_seconds(policy_.idle_s);
    while (!idle_.empty() && idle_.front()->idle_since <= stale) {
      retire_oldest();
    }
  }
}

}  // namespace dsec
