#include "node/packer.h"

#include <sys/statvfs.h>

#include "backend/machine.h"
#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec {

Task<Result<Packed>> Packer::pack(SandboxPtr sandbox, const image::Omissions& omissions, Over over,
                                  const Meanwhile* meanwhile) {
  constexpr unsigned kMostWaiting = 1024;
  if (waiting_ >= kMostWaiting) {
    co_return fail(Code::no_capacity, kMostWaiting, " snapshots and forks are waiting; try again");
  }
  // Its commands are held up only from when its turn has come.
  ++waiting_;
  for (co_await until_settled(sandbox); packing_ == most_packing_;
       co_await until_settled(sandbox)) {
    pack_ended_.clear();
    co_await pack_ended_.wait();
  }
  --waiting_;
  ++packing_;
  const ScopeExit leave([&] {
    --packing_;
    pack_ended_.set();
  });
  const Change change(sandbox);
  const Deadline began = Clock::now();
  Result<> ready;
  if (over != Over::nothing) {
    ready = co_await pauses_.hold(sandbox, 30s);
  }
  if (ready && meanwhile != nullptr) {
    ready = co_await (*meanwhile)();
  }
  std::optional<Result<Packed>> packed;
  if (ready) {
    auto packing =
        over == Over::nothing ? save_machine(sandbox) : pack_still(sandbox, omissions, over);
    packed.emplace(co_await std::move(packing));
  }
  if (over != Over::nothing) {
    co_await pauses_.end_hold(sandbox);
  }
  co_await pauses_.sandboxes().check_alive(sandbox);
  // Its files may have been going as they were read.
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  if (!packed || !*packed) {
    const Error error = store_.explain(packed ? packed->error() : ready.error());
    co_return Failure(co_await stacks_.watch().explain(sandbox, began, error));
  }
  co_return std::move(*packed);
}

Task<Result<Packed>> Packer::pack_still(SandboxPtr sandbox, const image::Omissions& omissions,
                                        Over over) {
  const auto instance = sandbox->instance;
  const StackPtr stack = sandbox->stack;
  if (!instance) {
    co_return Failure(sandbox->gone());
  }
  DSEC_CO_TRY(scratch, store_.make_scratch());
  Packed packed{stack, {}, std::move(scratch)};
  Result<image::OpenRoot> open_root;
  if (Machine* machine = instance->machine()) {
    open_root = co_await machine->open_changes(packed.scratch.get());
  }
  const auto read = [&]() -> Result<Packed> {
    Packed own = std::move(packed);  // So that a failure removes its files off the event loop.
    DSEC_CHECK(open_root.map([](const auto&) {}));
    DSEC_CHECK(read_changes(*instance, *open_root, omissions, over, own));
    return own;
  };
  co_return co_await packers_.run(read);
}

Task<Result<Packed>> Packer::save_machine(SandboxPtr sandbox) {
  const auto instance = sandbox->instance;
  if (!instance) {
    co_return Failure(sandbox->gone());
  }
  DSEC_CO_TRY(scratch, store_.make_scratch());
  DSEC_CO_TRY(folder, ensure_directory(scratch.get(), kMachineFolder, 0700));
  Packed packed{sandbox->stack, {}, std::move(scratch)};
  sandbox->still_since = std::min(sandbox->still_since, Clock::now());
  const auto size = co_await instance->machine()->save(folder.get());
  if (!sandbox->paused()) {
    sandbox->start_moving();
  }
  packed.layer.size_bytes = size.value_or(0);
  co_return size.map([&](uint64_t) { return std::move(packed); });
}

Result<> Packer::read_changes(const Instance& instance, const image::OpenRoot& open_root,
                              const image::Omissions& omissions, Over over, Packed& packed) {
  const StackPtr& stack = packed.stack;
  const image::Scratch& scratch = packed.scratch;
  DSEC_TRY(files, open_root ? FrozenFiles() : instance.open_files());
  image::Changes changes{files.changes.get(), files.root.get(),
                         files.first_id,      stack->image.layers,
                         stack->folders,      over == Over::image ? stack->changes.size() : 0};
  changes.open_root = open_root;
  changes.below.insert(changes.below.end(), stack->changes.begin(), stack->changes.end());
  const auto open = [&](const Layer& layer) { return stacks_.open_layer(*stack, layer); };
  // A renamed folder of the image costs the sandbox no disk, and its copy may be large.
  std::stop_source short_of_disk;
  const auto watch_disk = [&](const ImportProgress&) {
    struct statvfs disk{};
    if (fstatvfs(scratch.get(), &disk) == 0 &&
        disk.f_bavail * disk.f_frsize < disk_reserve_bytes_) {
      short_of_disk.request_stop();
    }
  };
  image::Meter meter(watch_disk, short_of_disk.get_token());
  const auto layer =
      image::pack_changes(changes, omissions, open, scratch.get(), meter, &packed.unmatched);
  if (short_of_disk.stop_requested()) {
    return fail(Code::no_capacity, "the node is down to admission.disk_reserve_mb; free some of ",
                "the disk that holds the server's state directory");
  }
  return layer.map([&](const Layer& made) { packed.layer = made; });
}

}  // namespace dsec
