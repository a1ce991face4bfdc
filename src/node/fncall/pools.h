// FnCall workers: started as they are needed, and kept for the next call of their kind.
#pragma once

#include <list>

#include "backend/fncall/worker_link.h"
#include "node/admission.h"
#include "node/fncall/policy.h"
#include "node/store_watch.h"

namespace dsec {

class Containers;

struct WorkerKind {
  StackPtr stack;
  uint64_t memory_bytes = 0;
  std::string python;  // Empty: each call is an exec.
  const fncall::Gpu* gpu = nullptr;

  auto operator<=>(const WorkerKind&) const = default;
};

struct CallWorker {
  WorkerKind kind;
  std::shared_ptr<Instance> instance;
  std::optional<fncall::WorkerLink> link;
  Deadline vouched_until;  // The store is known not to have failed it before this.
  Deadline idle_since;
};

using CallWorkerPtr = std::unique_ptr<CallWorker>;

class Pools {
 public:
  Pools(const FnCallPolicy& policy, Containers& containers, Admission& admission, StoreWatch& store)
      : policy_(policy), containers_(containers), admission_(admission), store_(store) {}

  // One that is ready for a call. It must come back through recycle() or retire().
  Task<Result<CallWorkerPtr>> take(const WorkerKind& kind, Deadline deadline,
                                   const Abandoned& abandoned);
  void recycle(CallWorkerPtr worker) { spawn(recover(std::move(worker))); }
  // `held` is kept until none of its processes is left.
  void retire(CallWorkerPtr worker, std::shared_ptr<const void> held = nullptr);

  // A worker's failure, as its caller should hear of it.
  Task<Error> explain(const CallWorker& worker, Error error);

  // Retires all that have no call.
  Task<> empty();
  Task<> keep_house();

 private:
  // What is on its way to `idle_`, for one kind.
  struct Prospects {
    unsigned recovering = 0;
    unsigned awaited = 0;
    bool growing = false;
    Event changed;
  };

  CallWorkerPtr take_idle(const WorkerKind& kind);
  void keep(CallWorkerPtr worker);
  void retire_oldest();
  void settle(const WorkerKind& kind);

  Task<Result<CallWorkerPtr>> start(const WorkerKind& kind, Deadline deadline,
                                    const Abandoned& abandoned);
  Task<Result<std::shared_ptr<Instance>>> start_container(const WorkerKind& kind);
  Task<Result<>> prepare(CallWorker& worker);
  Task<> grow(WorkerKind kind);
  Task<> recover(CallWorkerPtr worker);
  Task<> end_processes(CallWorkerPtr worker, std::shared_ptr<const void> held);

  const FnCallPolicy& policy_;
  Containers& containers_;
  Admission& admission_;
  StoreWatch& store_;
  std::list<CallWorkerPtr> idle_;  // The longest idle first.
  std::map<WorkerKind, Prospects> prospects_;
  Workers fitters_{"dsec-fit", 1};
};

}  // namespace dsec
