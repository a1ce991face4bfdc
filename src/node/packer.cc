#include "node/packer.h"

#include <sys/statvfs.h>

#include "base/scope_exit.h"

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
  Result<> ready = co_await pauses_.hold(sandbox, 30s);
  if (ready && meanwhile != nullptr) {
    ready = co_await (*meanwhile)();
  }
  std::optional<Result<Packed>> packed;
  if (ready) {
    packed.emplace(co_await pack_still(sandbox, omissions, over));
  }
  if (!sandbox->paused()) {
    co_await pauses_.release(sandbox);
  }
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
  const auto read = [&] { return read_changes(*instance, stack, omissions, over); };
  co_return co_await packers_.run(read);
}

Result<Packed> Packer::read_changes(const Instance& instance, const StackPtr& stack,
                                    const image::Omissions& omissions, Over over) {
  DSEC_TRY(scratch, store_.make_scratch());
  DSEC_TRY(files, instance.open_files());
  image::Changes changes{files.changes.get(), files.root.get(),
                         files.first_id,      stack->image.layers,
                         stack->folders,      over == Over::image ? stack->changes.size() : 0};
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
  std::vector<std::string> unmatched;
  const auto layer =
      image::pack_changes(changes, omissions, open, scratch.get(), meter, &unmatched);
  if (short_of_disk.stop_requested()) {
    return fail(Code::no_capacity, "the node is down to admission.disk_reserve_mb; free some of ",
                "the disk that holds the server's state directory");
  }
  return layer.map([&](const Layer& made) {
    return Packed{stack, made, std::move(scratch), std::move(unmatched)};
  });
}

}  // namespace dsec
