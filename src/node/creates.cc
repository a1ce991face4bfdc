// The part of the table of sandboxes that turns a create into one.
#include "base/crypto.h"
#include "base/scope_exit.h"
#include "image/disk_image.h"
#include "node/network/networks.h"
#include "node/sandboxes.h"

namespace dsec {
namespace {

Result<> check_images(BackendKind kind, const std::vector<ImagePtr>& images) {
  for (const ImagePtr& image : images) {
    if (image::is_disk(*image) && kind != BackendKind::fullvm) {
      return fail(Code::invalid_request, "image ", quote(image->name),
                  " is a disk; only backend \"fullvm\" can run it, and not as a layer");
    }
    if (!image::is_disk(*image) && kind == BackendKind::fullvm) {
      return fail(Code::invalid_request, "a full VM boots a disk, and ", quote(image->name),
                  " is none; import a qcow2 or raw file, or use backend \"microvm\"");
    }
  }
  return {};
}

std::string pin(const Image& image) {
  const std::string name(auth::split_image(image.name).name);
  return name.find('@') == std::string::npos ? cat(name, '@', image.digest) : name;
}

}  // namespace

Task<Result<Created>> Sandboxes::create(const CreateRequest& request, const Abandoned& abandoned) {
  DSEC_CO_CHECK(co_await networks_.check(request.description.network));
  if (request.key.empty()) {
    DSEC_CO_TRY(sandbox, co_await start(request, abandoned));
    co_return Created{sandbox};
  }

  const auto key = std::make_pair(request.job, request.key);
  const Deadline deadline = after(request.wait + 60s);
  while (keys_in_flight_.contains(key)) {
    const auto other = keys_in_flight_[key];
    if (!co_await other->wait(deadline)) {
      co_return fail(Code::no_capacity, "a create with key ", quote(request.key),
                     " is still waiting for room; try again");
    }
  }
  const auto ours = keys_in_flight_[key] = std::make_shared<Event>();
  const ScopeExit release([&] {
    ours->set();
    keys_in_flight_.erase(key);
  });

  const auto look_up = [&] { return store_.find_by_key(request.job, request.key); };
  DSEC_CO_TRY(existing, co_await store_.run_short(look_up));
  const bool is_durable = request.description.durable && durability_ != nullptr;
  if (existing) {
    DSEC_CO_CHECK(request.only_resumes ? ok() : check_same_sandbox(*existing, request.description));
    const SandboxPtr sandbox = from_record(std::move(*existing));
    co_await check_alive(sandbox);
    if (!is_durable || !sandbox->record.description.durable || !sandbox->record.was_cut_off()) {
      co_return Created{sandbox, true};
    }
  }
  if (is_durable) {
    co_return co_await durability_->establish(request);
  }
  DSEC_CO_TRY(sandbox, co_await start(request, abandoned));
  co_return Created{sandbox};
}

Task<Result<SandboxPtr>> Sandboxes::plan(const CreateRequest& request,
                                         const std::vector<std::string>& references,
                                         Deadline deadline) {
  DSEC_CO_TRY(images,
              co_await images_.resolve(references, deadline, auth::project_of(request.job)));
  DSEC_CO_CHECK(check_images(request.description.shape.kind, images));
  DSEC_CO_TRY(stack, co_await stacks_.acquire(images, deadline));

  const auto sandbox = std::make_shared<Sandbox>();
  sandbox->stack = stack;
  sandbox->secret = request.secret;
  sandbox->record = {.id = random_hex(8) + id_suffix_,
                     .job = request.job,
                     .key = request.key,
                     .description = request.description};
  Description& description = sandbox->record.description;
  description.image_digest = images.front()->digest;
  description.pinned.clear();
  description.layer_digests.clear();
  for (const ImagePtr& image : images) {
    description.pinned.push_back(pin(*image));
  }
  for (const Layer& layer : stack->image.layers) {
    description.layer_digests.push_back(layer.digest);
  }
  if (description.shape.kind != BackendKind::container) {
    // Before admission, since a boot would hold up other starts.
    const InstanceSpec spec = specify(description, stack);
    DSEC_CO_CHECK(co_await backend_.prepare(spec, deadline));
  }
  co_return sandbox;
}

Task<Result<SandboxPtr>> Sandboxes::start(const CreateRequest& request,
                                          const Abandoned& abandoned) {
  return unless_called_off(request.job, make(request, abandoned));
}

Task<Result<SandboxPtr>> Sandboxes::unless_called_off(std::string job,
                                                      Task<Result<SandboxPtr>> making) {
  const auto entry = starting_.emplace(std::move(job), StopReason::none);
  const ScopeExit leave([&] { starting_.erase(entry); });
  DSEC_CO_TRY(sandbox, co_await std::move(making));
  if (entry->second != StopReason::none && sandbox->live()) {
    co_await stop(sandbox, entry->second);
    co_return Failure(sandbox->gone());
  }
  co_return sandbox;
}

void Sandboxes::call_off_starts(StopReason reason) {
  for (auto& [job, why] : starting_) {
    why = reason;
  }
}

// The sandbox is stored only once it runs. If the server dies before that, nobody was told of
// it, and the next server frees it.
Task<Result<SandboxPtr>> Sandboxes::make(const CreateRequest& request, const Abandoned& abandoned) {
  const Deadline deadline = after(request.wait);
  std::vector<std::string> references = request.description.shape.layers;
  references.insert(references.begin(), request.description.shape.image);
  DSEC_CO_TRY(sandbox, co_await plan(request, references, deadline));
  const Deadline room_by = request.may_queue ? deadline : Clock::now();
  DSEC_CO_CHECK(co_await launch(sandbox, room_by, abandoned));
  const std::vector<SandboxPtr> alone(1, sandbox);
  if (const auto enrolled = co_await enrol(alone); !enrolled) {
    discard(*sandbox);
    co_return Failure(enrolled.error());
  }
  co_return sandbox;
}

}  // namespace dsec
