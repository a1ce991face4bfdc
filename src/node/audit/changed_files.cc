#include "node/audit/changed_files.h"

#include "async/workers.h"
#include "backend/machine.h"
#include "node/audit/sandbox_trees.h"

namespace dsec {
namespace {

constexpr Duration kLongestListing = 10s;
constexpr unsigned kMostListings = 32;

// Threads of their own, so that no listing holds up the audit's looks.
struct Listers {
  Workers workers{"dsec-changes", 2};
  unsigned listings = 0;
};

Task<Result<image::OpenRoot>> reach_changes(std::shared_ptr<Instance> instance) {
  Machine* machine = instance->machine();
  if (machine != nullptr) {
    co_return co_await machine->open_changes(-1);
  }
  co_return container_root(instance);
}

Result<> check_listable(const Sandbox& sandbox) {
  if (!sandbox.live()) {
    return Failure(sandbox.gone());
  }
  if (sandbox.record.description.shape.kind == BackendKind::fullvm) {
    return fail(Code::invalid_request, "a full VM's files cannot be read from outside it");
  }
  if (sandbox.machine() != nullptr && (sandbox.paused() || sandbox.machine()->is_suspended())) {
    return fail(Code::invalid_request, "a paused microVM's files cannot be read; resume it first");
  }
  return {};
}

}  // namespace

Task<Result<audit::ChangedPaths>> changed_files(const Stacks& stacks, SandboxPtr sandbox,
                                                size_t most) {
  static Listers listers;
  co_await until_settled(sandbox);
  DSEC_CO_CHECK(check_listable(*sandbox));
  const StackPtr stack = sandbox->stack;
  const std::shared_ptr<Instance> instance = sandbox->instance;
  DSEC_CO_TRY(open_root, co_await reach_changes(instance));
  if (listers.listings == kMostListings) {
    co_return fail(Code::quota_exceeded, "this node is making ", kMostListings,
                   " lists of changed files already; try again");
  }
  const auto list = [&] {
    return with_trees(stacks, *stack, 0, open_root, kLongestListing, [&](audit::Trees& trees) {
      return audit::list_changes(trees, stack->image.layers.size(), most);
    });
  };
  ++listers.listings;
  auto changes = co_await listers.workers.run(list);
  --listers.listings;
  // Its files were being removed meanwhile.
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  if (sandbox->instance != instance) {
    co_return co_await changed_files(stacks, sandbox, most);
  }
  co_return changes;
}

}  // namespace dsec
