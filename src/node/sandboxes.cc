#include "node/sandboxes.h"

#include "base/crypto.h"
#include "base/log.h"
#include "base/scope_exit.h"

namespace dsec {
namespace {

uint64_t request_of(const Description& description) {
  return description.shape.memory_request_mb * kMiB;
}

InstanceSpec specify(const Description& description, const Stack& stack) {
  const Image& image = stack.image;
  const Shape& shape = description.shape;
  InstanceSpec spec{
      .layers = stack.mounts(),
      .env = image.env,
      .workdir = shape.workdir.empty() ? image.workdir : shape.workdir,
      .user = shape.user.empty() ? image.user : shape.user,
      .limits = {shape.memory_limit_mb * kMiB, static_cast<double>(shape.cpu_millis) / 1000,
                 shape.disk_limit_mb * kMiB, static_cast<uint32_t>(shape.pids_limit)},
      .qos = description.qos,
  };
  spec.env.insert(spec.env.end(), shape.env.begin(), shape.env.end());
  if (!spec.workdir.starts_with('/')) {
    spec.workdir = cat("/", spec.workdir);
  }
  return spec;
}

}  // namespace

// An id ends with a hash of its node's name, so that a cluster can tell who owns it.
Sandboxes::Sandboxes(const std::string& node_name, StateStore& store, Backend& backend,
                     Images& images, Stacks& stacks, Admission& admission)
    : id_suffix_(sha256_hex(node_name).substr(0, 8)),
      store_(store),
      backend_(backend),
      images_(images),
      stacks_(stacks),
      admission_(admission) {}

Result<> Sandboxes::adopt() {
  DSEC_TRY(survivors, store_.running());
  for (Survivor& survivor : survivors) {
    auto stack = stacks_.adopt(survivor.record.description.stack);
    auto instance = stack != nullptr ? backend_.adopt(survivor.record.handle) : nullptr;
    if (instance && !stack) {
      return Failure(stack.error());
    }
    if (!instance) {
      DSEC_CHECK(store_.mark_stopped(survivor.record.serial, StopReason::node_lost));
      continue;
    }
    const auto busy_for = std::chrono::milliseconds(survivor.busy_until_ms - unix_millis());
    const auto sandbox = std::make_shared<Sandbox>(std::move(survivor.record), std::move(instance));
    sandbox->history = survivor.history;
    sandbox->background_since =
        from_unix_millis(static_cast<int64_t>(sandbox->record.description.created_at_ms));
    sandbox->stack = *stack;
    sandbox->last_active = after(std::max(busy_for, 0ms));
    // The last server may have blocked its writes, so its first command measures it again.
    sandbox->disk.blocked = true;
    admission_.occupy(request_of(sandbox->record.description));
    live_[sandbox->record.id] = sandbox;
  }
  if (!survivors.empty()) {
    log_info("adopted ", live_.size(), " sandboxes; ", survivors.size() - live_.size(),
             " were lost");
  }
  return backend_.free_unadopted();
}

SandboxPtr Sandboxes::from_record(Record record) const {
  if (const auto found = live_.find(record.id); found != live_.end()) {
    return found->second;
  }
  if (record.state == State::running) {
    // Its stop could not be written.
    record.stop_reason = StopReason::crashed;
    record.state = State::lost;
  }
  return std::make_shared<Sandbox>(std::move(record));
}

Task<Result<Created>> Sandboxes::create(const CreateRequest& request, const Abandoned& abandoned) {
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
  if (!existing) {
    DSEC_CO_TRY(sandbox, co_await start(request, abandoned));
    co_return Created{sandbox};
  }
  const auto differs = first_difference(existing->description.shape, request.description.shape);
  if (!differs.empty()) {
    co_return fail(Code::key_conflict, "key ", quote(request.key), " belongs to sandbox ",
                   existing->id, ", which has another ", differs, "; use a new key");
  }
  const SandboxPtr sandbox = from_record(std::move(*existing));
  co_await check_alive(sandbox);
  co_return Created{sandbox, true};
}

// The sandbox is stored only once it runs. If the server dies before that, nobody was told of
// it, and the next server frees it.
Task<Result<SandboxPtr>> Sandboxes::start(const CreateRequest& request,
                                          const Abandoned& abandoned) {
  const auto job_deleted = starting_.emplace(request.job, false);
  const ScopeExit leave([&] { starting_.erase(job_deleted); });
  const Deadline deadline = after(request.wait);
  std::vector<std::string> references = request.description.shape.layers;
  references.insert(references.begin(), request.description.shape.image);
  DSEC_CO_TRY(images, co_await images_.resolve(references, deadline));
  DSEC_CO_TRY(stack, co_await stacks_.acquire(images, deadline));
  const InstanceSpec spec = specify(request.description, *stack);

  const uint64_t reserved = request_of(request.description);
  DSEC_CO_CHECK(co_await admission_.admit(reserved, deadline, abandoned));
  ScopeExit release([&] { admission_.release(reserved); });
  const Deadline began = Clock::now();
  auto instance = co_await backend_.start(spec);
  admission_.started();
  if (auto unharmed = co_await stacks_.watch().check_start(*stack, began); !unharmed) {
    if (instance) {
      admission_.tear_down(*instance);
    }
    co_return Failure(unharmed.error());
  }
  if (!instance) {
    co_return Failure(instance.error());
  }

  Record record{.id = random_hex(8) + id_suffix_,
                .job = request.job,
                .key = request.key,
                .state = State::running,
                .handle = (*instance)->handle(),
                .description = request.description};
  record.description.image_digest = images.front()->digest;
  record.description.stack = stack->id;
  record.description.created_at_ms = static_cast<uint64_t>(unix_millis());
  for (const Layer& layer : stack->image.layers) {
    record.description.layer_digests.push_back(layer.digest);
  }
  const auto insert = [&] { return store_.insert(record); };
  const auto serial = co_await store_.run_short(insert);
  if (!serial) {
    admission_.tear_down(*instance);
    co_return Failure(serial.error());
  }
  record.serial = *serial;
  release.cancel();
  const auto sandbox = std::make_shared<Sandbox>(std::move(record), std::move(*instance));
  sandbox->stack = stack;
  live_[sandbox->record.id] = sandbox;
  if (job_deleted->second) {
    co_await stop(sandbox, StopReason::deleted);
    co_return Failure(sandbox->gone());
  }
  co_return sandbox;
}

Task<Result<SandboxPtr>> Sandboxes::find(const std::string& id) {
  if (const auto found = live_.find(id); found != live_.end()) {
    co_return found->second;
  }
  const auto look_up = [&] { return store_.find_by_id(id); };
  DSEC_CO_TRY(record, co_await store_.run_short(look_up));
  if (!record) {
    co_return fail(Code::not_found, "sandbox ", quote(id), " not found; see \"dsec ps --all\"");
  }
  co_return from_record(std::move(*record));
}

Task<Result<std::vector<Record>>> Sandboxes::list(const ListFilter& filter) {
  const auto select = [&] { return store_.list(filter); };
  co_return co_await store_.run(select);
}

Task<Result<>> Sandboxes::stop(SandboxPtr sandbox, StopReason reason) {
  if (!sandbox->running()) {
    co_return ok();
  }
  Record& record = sandbox->record;
  record.state = state_after(reason);
  record.stop_reason = reason;
  auto instance = std::move(sandbox->instance);
  sandbox->stack.reset();
  if (reason != StopReason::deleted) {
    log_info("sandbox ", record.id, " is ", name_of(record.state), ": ", name_of(reason));
  }
  // Written before the kill, or a crash between them would make a deletion look like a loss.
  const auto write = [&] { return store_.mark_stopped(record.serial, reason); };
  const auto written = co_await store_.run_short(write);
  live_.erase(record.id);
  admission_.release(request_of(record.description));
  admission_.tear_down(std::move(instance));
  co_return written;
}

Task<Result<>> Sandboxes::stop_job(const std::string& job) {
  for (auto [create, end] = starting_.equal_range(job); create != end; ++create) {
    create->second = true;
  }
  std::vector<SandboxPtr> members;
  for (const auto& [id, sandbox] : live_) {
    if (sandbox->record.job == job) {
      members.push_back(sandbox);
    }
  }
  for (const SandboxPtr& sandbox : members) {
    DSEC_CO_CHECK(co_await stop(sandbox, StopReason::deleted));
    co_await let_others_run();
  }
  co_return ok();
}

Task<> Sandboxes::check_alive(SandboxPtr sandbox) {
  if (sandbox->running() && (!sandbox->instance->alive() || sandbox->stack->is_broken())) {
    co_await stop(sandbox, StopReason::crashed);
  }
}

Task<> Sandboxes::stop_idle() {
  const auto is_idle = [](const Sandbox& sandbox, Deadline now) {
    const auto ttl = std::chrono::milliseconds(sandbox.record.description.idle_ttl_ms);
    return ttl > 0ms && sandbox.requests == 0 && now > sandbox.last_active + ttl;
  };
  const Deadline now = Clock::now();
  std::vector<SandboxPtr> idle;
  for (const auto& [id, sandbox] : live_) {
    if (is_idle(*sandbox, now) || (sandbox->stack && sandbox->stack->abandoned)) {
      idle.push_back(sandbox);
    }
  }
  for (const SandboxPtr& sandbox : idle) {
    const bool broken = sandbox->stack && sandbox->stack->abandoned;
    if (broken || is_idle(*sandbox, now)) {
      co_await stop(sandbox, broken ? StopReason::crashed : StopReason::idle_ttl);
      co_await let_others_run();
    }
  }
}

Task<> Sandboxes::keep_house(HistoryPolicy history) {
  const auto forget_old = [&] {
    const bool too_much = store_.stored_bytes().value_or(0) > history.max_bytes;
    return store_.forget_stopped_before(too_much ? INT64_MAX
                                                 : unix_millis() - history.retention_s * 1000);
  };
  Deadline forget_at = Clock::now();
  while (true) {
    co_await sleep_for(500ms);
    backend_.last_exhaustion();  // So that an event is dated soon after it.
    co_await stop_idle();
    // In small turns, so that commands get theirs in between.
    const Deadline yield_at = after(250ms);
    while (Clock::now() >= forget_at && Clock::now() < yield_at) {
      const auto forgotten = co_await store_.run(forget_old);
      if (forgotten.value_or(0) == 0) {
        forget_at = after(10s);
      }
    }
  }
}

}  // namespace dsec
