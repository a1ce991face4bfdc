#include "node/snapshots.h"

#include <sys/statvfs.h>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "image/bounds.h"
#include "image/layer_file.h"
#include "image/reference.h"
#include "image/snapshot.h"
#include "image/stored_layers.h"
#include "os/file.h"

namespace dsec {

Task<Result<Stepped<Snapshot>>> Snapshots::take(SandboxPtr sandbox, const SnapshotRequest& request,
                                                const std::string& step) {
  DSEC_CO_CHECK(image::check_name(request.name));
  DSEC_CO_CHECK(image::check_globs(request.exclude));
  // It changes nothing in the sandbox, so one that was cut off can simply be taken again.
  const StepRequest step_request{step, sha256_hex("snapshot " + wire::encode_fields(request)),
                                 true};
  const Steps::Action action = [&](Steps::Attempt) { return pack_and_store(sandbox, request); };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  co_return unpack<Snapshot>(result);
}

Task<Result<Answer>> Snapshots::pack_and_store(SandboxPtr sandbox, const SnapshotRequest& request) {
  constexpr unsigned kMost = 1024;
  if (!sandbox->running()) {
    co_return Failure(sandbox->gone());
  }
  if (under_way_ >= kMost) {
    co_return fail(Code::no_capacity, kMost, " snapshots are under way; try again");
  }
  ++under_way_;
  const ScopeExit leave([&] { --under_way_; });
  const StackPtr stack = sandbox->stack;  // Its layers stay held, even if the sandbox stops.
  const auto make_scratch = [&] { return store_.make_scratch(); };
  auto scratch = co_await senders_.run(make_scratch);
  if (!scratch) {
    co_return Failure(store_.explain(scratch.error()));
  }
  const auto layer = co_await pack(sandbox, *stack, request, scratch->get());

  const auto finish = [&]() -> Result<Snapshot> {
    const image::Scratch folder = std::move(*scratch);  // Removed here, off the event loop.
    if (!layer) {
      return Failure(layer.error());
    }
    Image image = stack->image;
    image.name = request.name;
    image.source = "snapshot:" + sandbox->record.id;
    image.layers.push_back(*layer);
    return store(std::move(image), request, folder.get());
  };
  const auto snapshot = co_await senders_.run(finish);
  if (!snapshot) {
    co_return fail_within(store_.explain(snapshot.error()), "snapshot");
  }
  co_return Answer{wire::encode_fields(*snapshot)};
}

Task<Result<Layer>> Snapshots::pack(SandboxPtr sandbox, const Stack& stack,
                                    const SnapshotRequest& request, int scratch) {
  // Its commands are held up only from when its turn has come.
  while (sandbox->thawed || packing_ == most_packing_) {
    pack_ended_.clear();
    co_await pack_ended_.wait();
  }
  if (!sandbox->running()) {
    co_return Failure(sandbox->gone());
  }
  ++packing_;
  const Deadline began = Clock::now();
  sandbox->thawed = std::make_shared<Event>();
  const auto instance = sandbox->instance;
  const auto read_changes = [&]() -> Result<Layer> {
    const ScopeExit thaw([&] { instance->thaw(); });
    DSEC_TRY(files, instance->freeze());
    const image::Changes changes{files.changes.get(), files.root.get(), files.first_id,
                                 stack.image.layers, stack.folders};
    const auto open = [&](const Layer& layer) { return stacks_.open_layer(stack, layer); };
    // A renamed folder of the image costs the sandbox no disk, and its copy may be large.
    std::stop_source short_of_disk;
    const auto watch_disk = [&](const ImportProgress&) {
      struct statvfs disk{};
      if (fstatvfs(scratch, &disk) == 0 && disk.f_bavail * disk.f_frsize < disk_reserve_bytes_) {
        short_of_disk.request_stop();
      }
    };
    image::Meter meter(watch_disk, short_of_disk.get_token());
    auto packed =
        image::pack_changes(changes, {!request.keep_traces, request.exclude}, open, scratch, meter);
    if (short_of_disk.stop_requested()) {
      return fail(Code::no_capacity, "the node is down to admission.disk_reserve_mb; free some of ",
                  "the disk that holds the server's state directory");
    }
    return packed;
  };
  auto layer = co_await packers_.run(read_changes);
  --packing_;
  std::exchange(sandbox->thawed, nullptr)->set();
  pack_ended_.set();
  if (!layer) {
    layer = Failure(co_await stacks_.watch().explain(sandbox, began, layer.error()));
  }
  // Its files may have been going as they were read.
  co_return sandbox->running() ? layer : Failure(sandbox->gone());
}

Result<Snapshot> Snapshots::store(Image image, const SnapshotRequest& request, int scratch) {
  image::Meter unseen({}, {});
  std::vector<Layer>& layers = image.layers;
  if (layers.size() > image::kMaxLayers) {
    // The lower half stays, since other images are likely to share it.
    const Layer newest = layers.back();
    const auto open = [&](const Layer& layer) {
      return layer == newest ? open_at(scratch, image::layer_file_name(layer), O_RDONLY)
                                   .map(image::bytes_of_file)
                             : image::open_stored(store_.objects(), layer);
    };
    const std::vector<Layer> upper(layers.begin() + image::kMaxLayers / 2, layers.end());
    layers.resize(image::kMaxLayers / 2);
    DSEC_TRY(squashed, image::squash(layers, upper, open, scratch, unseen));
    layers.push_back(std::move(squashed));
  }
  const uint64_t size = layers.back().size_bytes;
  DSEC_TRY(stored, store_.publish(std::move(image), request.replace, scratch, unseen));
  return Snapshot{stored->name, stored->digest, size};
}

}  // namespace dsec
