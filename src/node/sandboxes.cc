#include "node/sandboxes.h"

#include <algorithm>

#include "backend/machine.h"
#include "backend/vm/console_text.h"
#include "base/crypto.h"
#include "base/log.h"
#include "node/network/networks.h"
#include "node/stop_counts.h"

namespace dsec {
namespace {

uint64_t request_of(const Description& description) {
  return description.shape.memory_request_mb * kMiB;
}

void note_traits(const Machine& machine, Description& description) {
  description.emulated = machine.is_emulated();
  if (!machine.has_agent() && !std::exchange(description.lacks_agent, true) &&
      !description.shape.no_agent) {
    description.warnings.emplace_back(
        "this VM has no agent, so it takes no commands: no Linux with systemd was found on an "
        "ext4, "
        "XFS or Btrfs partition of its disk");
  }
}

// Its console goes with it.
void note_last_words(const Machine& machine, Description& description) {
  const std::string console = machine.read_console(0).value_or(ConsoleText()).bytes;
  const std::string_view line = vm::telling_line(console);
  const std::string warning = "its console said " + quote(line);
  if (!line.empty() && std::ranges::count(description.warnings, warning) == 0) {
    description.warnings.push_back(warning);
  }
}

}  // namespace

std::string id_suffix_of(std::string_view node_name) { return sha256_hex(node_name).substr(0, 8); }

Sandboxes::Sandboxes(const std::string& node_name, StateStore& store, Journal& journal,
                     Backend& backend, Images& images, Stacks& stacks, Admission& admission,
                     Networks& networks, Accounts& accounts)
    : id_suffix_(id_suffix_of(node_name)),
      store_(store),
      journal_(journal),
      backend_(backend),
      images_(images),
      stacks_(stacks),
      admission_(admission),
      networks_(networks),
      accounts_(accounts) {}

std::string Sandboxes::id_from(std::string_view seed) const {
  return sha256_hex(seed).substr(0, 16) + id_suffix_;
}

InstanceSpec Sandboxes::specify(const Description& description, const StackPtr& stack) const {
  const Image& image = stack->image;
  const Shape& shape = description.shape;
  InstanceSpec spec{
      .env = image.env,
      .workdir = shape.workdir.empty() ? image.workdir : shape.workdir,
      .user = shape.user.empty() ? image.user : shape.user,
      .limits = limits_of(shape),
      .qos = description.qos,
      .shielded = shape.memory_request_mb > 0,
      .kind = shape.kind,
      .machine = {shape.dax, shape.firmware, shape.no_agent},
  };
  stacks_.describe(*stack, spec);
  if (shape.kind != BackendKind::container) {
    spec.check_reads = [&watch = stacks_.watch(), stack](std::string reader, Deadline since) {
      return watch.check_start(*stack, since, std::move(reader));
    };
  }
  if (shape.kind == BackendKind::fullvm) {
    spec.env = {"LANG=C.UTF-8"};  // A disk has no settings of its own.
  }
  spec.env.insert(spec.env.end(), shape.env.begin(), shape.env.end());
  if (!spec.workdir.starts_with('/')) {
    spec.workdir = cat("/", spec.workdir);
  }
  return spec;
}

Result<> Sandboxes::adopt() {
  DSEC_TRY(records, store_.list({.live = true, .limit = SIZE_MAX}));
  for (Record& record : records) {
    DSEC_CHECK(take_over(std::make_shared<Sandbox>(std::move(record))));
  }
  if (!records.empty()) {
    log_info("adopted ", live_.size(), " sandboxes; ", records.size() - live_.size(), " were lost");
  }
  return backend_.free_unadopted();
}

Result<> Sandboxes::take_over(const SandboxPtr& sandbox) {
  const Record& record = sandbox->record;
  auto stack = stacks_.adopt(record.description.stack);
  sandbox->instance = stack != nullptr ? backend_.adopt(record.handle) : nullptr;
  if (sandbox->instance && !stack) {
    return Failure(stack.error());
  }
  DSEC_TRY(busy_until_ms, journal_.recover(*sandbox));
  if (!sandbox->instance) {
    return journal_.stop(*sandbox, StopReason::node_lost);
  }
  DSEC_TRY(checkpoints, store_.checkpoints(record.serial));
  for (Checkpoint& checkpoint : checkpoints) {
    checkpoint.stack = stacks_.adopt(checkpoint.stack_id).value_or(nullptr);
  }
  sandbox->checkpoints = std::move(checkpoints);
  sandbox->background_since =
      from_unix_millis(static_cast<int64_t>(record.description.created_at_ms));
  sandbox->stack = *stack;
  sandbox->last_active = from_unix_millis(std::max(busy_until_ms, unix_millis()));
  // The last server may have blocked its writes, so its first command measures it again.
  sandbox->disk.blocked = sandbox->machine() == nullptr;
  admission_.occupy(request_of(record.description), record.job);
  accounts_.adopt(record);
  live_[record.id] = sandbox;
  return {};
}

SandboxPtr Sandboxes::from_record(Record record) const {
  if (const auto found = live_.find(record.id); found != live_.end()) {
    return found->second;
  }
  if (record.is_live()) {
    // Its stop could not be written.
    record.stop_reason = StopReason::crashed;
    record.state = State::lost;
  }
  return std::make_shared<Sandbox>(std::move(record));
}

Task<Result<>> Sandboxes::resume_machine(SandboxPtr sandbox) {
  const auto instance = sandbox->instance;
  const StackPtr stack = sandbox->stack;
  if (!instance || !instance->machine()->is_suspended()) {
    co_return ok();
  }
  const InstanceSpec spec = specify(sandbox->record.description, stack);
  DSEC_CO_CHECK(co_await stacks_.mount(stack));
  DSEC_CO_CHECK(co_await admission_.readmit(instance->machine()->suspended_bytes()));
  const auto resumed = co_await instance->machine()->resume(spec);
  admission_.started();
  if (resumed) {
    co_await networks_.mend(sandbox);
  }
  co_await check_alive(sandbox);
  co_return sandbox->live() ? resumed : Failure(sandbox->gone());
}

Task<Result<std::shared_ptr<Instance>>> Sandboxes::start_instance(
    const Description& description, StackPtr stack, std::shared_ptr<Instance> network_of) {
  InstanceSpec spec = specify(description, stack);
  spec.network_of = std::move(network_of);
  const Deadline began = Clock::now();
  auto instance = co_await backend_.start(spec);
  if (auto unharmed = co_await stacks_.watch().check_start(*stack, began); !unharmed) {
    if (instance) {
      admission_.tear_down(*instance);
    }
    co_return Failure(unharmed.error());
  }
  co_return instance;
}

Task<Result<>> Sandboxes::launch(SandboxPtr sandbox, Deadline deadline,
                                 const Abandoned& abandoned) {
  Record& record = sandbox->record;
  const uint64_t reserved = request_of(record.description);
  DSEC_CO_CHECK(co_await accounts_.charge(record));
  if (auto admitted = co_await admission_.admit(reserved, deadline, abandoned, record.job);
      !admitted) {
    accounts_.refund(record);
    co_return admitted;
  }
  auto instance = co_await start_instance(record.description, sandbox->stack);
  admission_.started();
  if (!instance) {
    admission_.release(reserved, record.job);
    accounts_.refund(record);
    co_return Failure(instance.error());
  }
  accounts_.start(record);
  sandbox->instance = std::move(*instance);
  record.state = State::running;
  record.handle = sandbox->instance->handle();
  if (const Machine* machine = sandbox->machine()) {
    note_traits(*machine, record.description);
  }
  record.description.stack = sandbox->stack->id;
  record.description.created_at_ms = static_cast<uint64_t>(unix_millis());
  record.description.lifetime.start(unix_millis());
  const auto connected = co_await networks_.set_up(sandbox);
  if (!connected) {
    discard(*sandbox);
  }
  co_return connected;
}

Task<Result<>> Sandboxes::enrol(const std::vector<SandboxPtr>& sandboxes,
                                const Heritage* heritage) {
  const auto insert = [&] { return journal_.enrol(sandboxes, heritage); };
  const uint64_t copied = heritage != nullptr ? sandboxes.size() * heritage->log.length : 0;
  DSEC_CO_CHECK(co_await store_.run_short(insert, copied));
  for (const SandboxPtr& sandbox : sandboxes) {
    list_as_live(sandbox);
    accounts_.add(sandbox->record.job, {.creates = 1});
  }
  co_return ok();
}

void Sandboxes::list_as_live(const SandboxPtr& sandbox) {
  sandbox->last_active = Clock::now();
  live_[sandbox->record.id] = sandbox;
}

void Sandboxes::discard(Sandbox& sandbox) {
  if (sandbox.instance) {
    networks_.discard(sandbox);
    admission_.release(request_of(sandbox.record.description), sandbox.record.job);
    accounts_.end(sandbox.record);
    admission_.tear_down(std::exchange(sandbox.instance, nullptr));
  }
}

Task<Result<>> Sandboxes::relaunch(SandboxPtr sandbox, StackPtr stack) {
  DSEC_CO_TRY(instance, co_await start_instance(sandbox->record.description, stack));
  Record record = sandbox->record;
  record.handle = instance->handle();
  record.description.stack = stack->id;
  const auto write = [&] { return store_.update(record); };
  const auto written = co_await store_.run_short(write);
  if (!written || !sandbox->live()) {
    admission_.tear_down(instance);
    co_return Failure(written ? sandbox->gone() : written.error());
  }
  admission_.tear_down(std::exchange(sandbox->instance, instance));
  sandbox->record.handle = record.handle;
  sandbox->record.description.stack = stack->id;
  sandbox->stack = stack;
  sandbox->disk = {};
  sandbox->rest.oom_kills = 0;
  sandbox->processes.clear();
  sandbox->background_since.reset();
  co_await networks_.mend(sandbox);
  co_return ok();
}

Failure Sandboxes::no_such_sandbox(std::string_view id) {
  return fail(Code::not_found, "sandbox ", quote(id), " not found; see \"dsec ps --all\"");
}

Task<Result<SandboxPtr>> Sandboxes::find(const std::string& id) {
  if (const auto found = live_.find(id); found != live_.end()) {
    co_return found->second;
  }
  const auto look_up = [&] { return store_.find_by_id(id); };
  DSEC_CO_TRY(record, co_await store_.run_short(look_up));
  if (!record) {
    co_return no_such_sandbox(id);
  }
  co_return from_record(std::move(*record));
}

Task<Result<std::vector<Record>>> Sandboxes::list(const ListFilter& filter) {
  const auto select = [&] { return store_.list(filter); };
  DSEC_CO_TRY(records, co_await store_.run(select));
  for (Record& record : records) {
    if (const auto found = live_.find(record.id); found != live_.end()) {
      record.reclaimed_bytes = found->second->record.reclaimed_bytes;
    }
  }
  co_return std::move(records);
}

std::vector<SandboxPtr> Sandboxes::members_of(const std::string& job) const {
  std::vector<SandboxPtr> members;
  for (const auto& [id, sandbox] : live_) {
    if (sandbox->record.job == job && sandbox->live()) {
      members.push_back(sandbox);
    }
  }
  return members;
}

Task<Result<>> Sandboxes::stop(SandboxPtr sandbox, StopReason reason) {
  if (!sandbox->live()) {
    co_return ok();
  }
  if (!sandbox->verifies.empty()) {
    stop_verifier(sandbox, reason);
    co_return ok();
  }
  Record& record = sandbox->record;
  while (verifiers_.contains(record.id)) {
    stop_verifier(verifiers_.find(record.id)->second, StopReason::deleted);
  }
  record.state = state_after(reason);
  record.stop_reason = reason;
  if (record.serial == 0) {
    discard(*sandbox);  // Its steps were being run again, and it has no row yet.
    co_return ok();
  }
  ++stop_counts[static_cast<size_t>(reason)];
  auto last_look = farewell_(sandbox);
  auto instance = std::move(sandbox->instance);
  sandbox->stack.reset();
  sandbox->checkpoints.clear();
  networks_.tear_down(sandbox);
  if (reason != StopReason::deleted) {
    log_info("sandbox ", record.id, " is ", name_of(record.state), ": ", name_of(reason));
  }
  // Written before the kill, or a crash between them would make a deletion look like a loss.
  const auto write = [&] { return journal_.stop(*sandbox, reason); };
  const auto written = co_await store_.run_short(write);
  live_.erase(record.id);
  admission_.release(request_of(record.description), record.job);
  accounts_.end(record);
  admission_.tear_down(std::move(instance), std::move(last_look));
  if (record.description.durable && durability_ != nullptr) {
    durability_->stopped(sandbox);
  }
  co_return written;
}

Task<Result<>> Sandboxes::stop_job(const std::string& job, StopReason reason) {
  for (auto [create, end] = starting_.equal_range(job); create != end; ++create) {
    create->second = StopReason::deleted;
  }
  Result<> outcome;
  for (const SandboxPtr& sandbox : members_of(job)) {
    const auto stopped = co_await stop(sandbox, reason);
    outcome = outcome ? stopped : outcome;
    co_await let_others_run();
  }
  co_return outcome;
}

Task<> Sandboxes::check_alive(SandboxPtr sandbox) {
  if (sandbox->live() && (!sandbox->instance->alive() || sandbox->stack->is_broken())) {
    co_await give_up(sandbox);
  }
}

Task<> Sandboxes::give_up(SandboxPtr sandbox) {
  const auto instance = sandbox->instance;
  StopReason reason = StopReason::crashed;
  if (instance && instance->machine() != nullptr) {
    const Fate fate = co_await instance->machine()->diagnose();
    // A guest whose disk has failed or stalled cannot be blamed for what it does then.
    const Error doubt{.code = Code::no_capacity};
    const Error cause = co_await stacks_.watch().explain(sandbox, Clock::now() - 5min, doubt);
    if (fate != Fate::lost && cause.code != Code::store_unavailable) {
      reason = fate == Fate::halted ? StopReason::guest_halted : StopReason::guest_unresponsive;
    }
  }
  if (reason != StopReason::crashed && sandbox->instance == instance) {
    note_last_words(*instance->machine(), sandbox->record.description);
    const Record record = sandbox->record;
    const auto write = [&] { return store_.update(record); };
    co_await store_.run_short(write);
  }
  if (sandbox->instance == instance) {
    co_await stop(sandbox, reason);
  }
}

}  // namespace dsec
