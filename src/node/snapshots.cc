#include "node/snapshots.h"

#include "image/bounds.h"
#include "image/layer_file.h"
#include "image/reference.h"
#include "image/stored_layers.h"

namespace dsec {
namespace {

bool is_of_disk(const Sandbox& sandbox) {
  return sandbox.record.description.shape.kind == BackendKind::fullvm;
}

std::string warning_about(const std::string& exclude) {
  if (exclude.find_first_of("*?[") == std::string::npos) {
    return cat("exclude ", quote(exclude), " left nothing out: there is no such path");
  }
  return cat("exclude ", quote(exclude), " left nothing out: it matches none of the sandbox's ",
             "changes, and globs do not reach the image's own files; name those in full");
}

}  // namespace

Task<Result<Stepped<Snapshot>>> Snapshots::take(SandboxPtr sandbox, const SnapshotRequest& request,
                                                const Step& step) {
  DSEC_CO_CHECK(image::check_name(request.name));
  DSEC_CO_TRY(name, auth::scope_image(auth::project_of(sandbox->record.job), request.name));
  DSEC_CO_CHECK(image::check_name(name));
  DSEC_CO_CHECK(image::check_globs(request.exclude));
  if (is_of_disk(*sandbox) && !request.exclude.empty()) {
    co_return fail(Code::invalid_request, "a full VM's snapshot is of its disk, and can leave ",
                   "nothing out; delete those files in it, and then run \"fstrim -a\"");
  }
  // It changes nothing in the sandbox, so one that was cut off can simply be taken again.
  StepRequest step_request{.step = step,
                           .kind = trajectory::Kind::snapshot,
                           .request = wire::encode_fields(request),
                           .wakes = false};
  const Steps::Action action = [&](Steps::Attempt) { return pack_and_store(sandbox, request); };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  co_return unpack<Snapshot>(result);
}

Task<Result<Answer>> Snapshots::pack_and_store(SandboxPtr sandbox, const SnapshotRequest& request) {
  const image::Omissions omissions{!request.keep_traces, request.exclude};
  DSEC_CO_TRY(packed, co_await packer_.pack(sandbox, omissions, Packer::Over::image));
  const auto finish = [&] {
    const image::Scratch scratch = std::move(packed.scratch);  // Removed here, off the event loop.
    Image image = packed.stack->image;
    image.name = auth::scope_image(auth::project_of(sandbox->record.job), request.name).value();
    image.source = "snapshot:" + sandbox->record.id;
    image.layers.push_back(packed.layer);
    return store(std::move(image), request, scratch.get());
  };
  auto snapshot = co_await senders_.run(finish);
  if (!snapshot) {
    co_return fail_within(store_.explain(snapshot.error()), "snapshot");
  }
  if (is_of_disk(*sandbox) && !request.keep_traces) {
    snapshot->warnings.emplace_back("a full VM's snapshot keeps shell history and logs");
  }
  for (const std::string& exclude : packed.unmatched) {
    snapshot->warnings.push_back(warning_about(exclude));
  }
  co_return Answer{wire::encode_fields(*snapshot)};
}

Result<Snapshot> Snapshots::store(Image image, const SnapshotRequest& request, int scratch) {
  image::Meter unseen({}, {});
  std::vector<Layer>& layers = image.layers;
  if (layers.size() > image::kMaxLayers) {
    // The lower half stays, since other images are likely to share it.
    const auto open = image::or_in_scratch(
        [&](const Layer& layer) { return image::open_stored(store_.objects(), layer); },
        layers.back(), scratch);
    const std::vector<Layer> upper(layers.begin() + image::kMaxLayers / 2, layers.end());
    layers.resize(image::kMaxLayers / 2);
    DSEC_TRY(squashed, image::squash(layers, upper, open, scratch, unseen));
    layers.push_back(std::move(squashed));
  }
  const uint64_t size = layers.back().size_bytes;
  DSEC_TRY(stored, store_.publish(std::move(image), request.replace, scratch, unseen));
  return Snapshot{std::string(auth::split_image(stored->name).name), stored->digest, size};
}

}  // namespace dsec
