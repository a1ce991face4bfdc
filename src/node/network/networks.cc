#include "node/network/networks.h"

#include <algorithm>

#include "async/lanes.h"
#include "backend/agent_link.h"
#include "backend/machine.h"
#include "base/log.h"
#include "node/network/secret_files.h"
#include "os/file.h"

namespace dsec {
namespace {

std::string network_key(const Record& record) {
  return cat(record.job.size(), ' ', record.job, record.description.network.private_network);
}

void replace_warnings(Description& description, const std::vector<std::string>& warnings) {
  std::erase_if(description.warnings,
                [](const std::string& warning) { return warning.starts_with("network rule "); });
  description.warnings.insert(description.warnings.end(), warnings.begin(), warnings.end());
}

}  // namespace

Result<std::shared_ptr<Networks>> Networks::open(const std::string& state_directory,
                                                 UplinkOptions options, Backend& backend) {
  const std::string path = cat(state_directory, '/', network::kFolder);
  DSEC_TRY(folder, ensure_directory(AT_FDCWD, path, 0700));
  if (options.store.location.empty()) {
    options.store.location = path + "/store";
    DSEC_CHECK(make_directories(AT_FDCWD, options.store.location, 0700));
  }
  DSEC_TRY(store, ObjectStore::open(options.store, options.writer));
  return std::make_shared<Networks>(std::move(folder), std::move(options), backend,
                                    std::move(store));
}

void Networks::forget_secrets(const std::string& state_directory) {
  if (const auto folder = open_directory(AT_FDCWD, cat(state_directory, '/', network::kFolder))) {
    remove_secrets_unless(folder->get(), [](const std::string&) { return false; });
  }
}

Networks::Networks(Fd folder, UplinkOptions options, Backend& backend,
                   std::unique_ptr<ObjectStore> store)
    : uplinks_(std::move(folder), std::move(options), backend), store_(std::move(store)) {}

void Networks::adopt(const std::unordered_map<std::string, SandboxPtr>& live) {
  std::vector<SandboxPtr> linked;
  for (const auto& [id, sandbox] : live) {
    network::Wishes& wishes = sandbox->record.description.network;
    if (has_own_secrets(wishes)) {
      load_secrets(uplinks_.folder(), id, wishes);
    }
    if (wishes.has_link) {
      std::ignore = take_place(*sandbox);
      members_[id] = {};
      linked.push_back(sandbox);
    }
  }
  remove_secrets_unless(uplinks_.folder(),
                        [&](const std::string& id) { return live.contains(id); });
  spawn(restore(std::move(linked)));
}

// The config may have changed, so every grant is made anew.
Task<> Networks::restore(std::vector<SandboxPtr> sandboxes) {
  for (const SandboxPtr& sandbox : sandboxes) {
    const network::Wishes wishes = sandbox->record.description.network;
    const auto plan = co_await uplinks_.plan(wishes);
    if (!sandbox->live()) {
      continue;
    }
    const std::string& id = sandbox->record.id;
    if (!plan) {
      log_warning("sandbox ", id, " has no network: ", plan.error().message);
      members_[id].problem = plan.error();
    }
    uplinks_.adopt(id, sandbox->instance,
                   plan ? grant_for(*sandbox, plan->grant) : network::Grant());
  }
  adopted_.set();
  co_await uplinks_.take_over();
}

Task<Result<>> Networks::check(const network::Wishes& wishes) {
  if (!wishes.is_blank()) {
    DSEC_CO_CHECK(co_await uplinks_.plan(wishes));
  }
  // A misspelt name would fail every honest rollout.
  if (wishes.replay_only) {
    const auto find = [&]() -> Result<> {
      if (!found_recordings_.contains(wishes.recording)) {
        DSEC_CHECK(network::keys_of_recording(*store_, wishes.recording));
        found_recordings_.insert(wishes.recording);
      }
      return {};
    };
    DSEC_CO_CHECK(co_await store_workers_.run(find));
  }
  co_return ok();
}

Result<> Networks::take_place(Sandbox& sandbox) {
  network::Wishes& wishes = sandbox.record.description.network;
  if (!wishes.private_network.empty()) {
    DSEC_TRY(place, private_networks_.join(sandbox.record.id,
                                           {network_key(sandbox.record), wishes.private_name,
                                            wishes.private_address}));
    wishes.private_address = place.address;
  }
  return {};
}

network::Grant Networks::grant_for(const Sandbox& sandbox, network::Grant grant) const {
  if (const auto* place = private_networks_.place_of(sandbox.record.id)) {
    grant.private_network = place->network;
    grant.private_name = place->name;
    grant.private_address = place->address;
  }
  return grant;
}

Task<Result<>> Networks::set_up(SandboxPtr sandbox) {
  network::Wishes& wishes = sandbox->record.description.network;
  wishes.private_address = 0;
  wishes.has_link = false;
  DSEC_CO_CHECK(take_place(*sandbox));
  if (has_own_secrets(wishes)) {
    const auto save = [&] { return save_secrets(uplinks_.folder(), sandbox->record.id, wishes); };
    DSEC_CO_CHECK(co_await uplinks_.workers().run(save));
  }
  co_return co_await refresh(sandbox);
}

Task<Result<>> Networks::refresh(SandboxPtr sandbox) {
  const std::string& id = sandbox->record.id;
  Description& description = sandbox->record.description;
  if (description.network.rules.allowed.empty() && !description.network.has_link &&
      private_networks_.place_of(id) == nullptr) {
    co_return ok();
  }
  co_await adopted_.wait();
  // The first call may wait, and the rules may change meanwhile.
  co_await uplinks_.learn_settings();
  DSEC_CO_TRY(plan, co_await uplinks_.plan(description.network));
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  description.network.has_link = true;
  replace_warnings(description, plan.warnings);
  members_[id].problem.reset();
  const network::Grant grant = grant_for(*sandbox, plan.grant);
  DSEC_CO_CHECK(co_await uplinks_.open_gateway());
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  // Each mostly waits for another process.
  std::array<Result<>, 2> parts;
  const std::function<Task<>(size_t)> do_part = [&, instance =
                                                        sandbox->instance](size_t index) -> Task<> {
    if (sandbox->live()) {
      auto doing = index == 0 ? uplinks_.connect(id, instance, grant) : furnish(sandbox, plan);
      parts[index] = co_await std::move(doing);
    }
  };
  co_await in_lanes(parts.size(), parts.size(), do_part);
  co_return parts[0] ? parts[1] : parts[0];
}

Task<> Networks::mend(SandboxPtr sandbox) {
  const auto refreshed = co_await refresh(sandbox);
  if (const auto member = members_.find(sandbox->record.id);
      !refreshed && member != members_.end()) {
    member->second.problem = refreshed.error();
  }
}

Task<Result<>> Networks::furnish(SandboxPtr sandbox, const network::Plan& plan) {
  const auto instance = sandbox->instance;
  const Machine* machine = sandbox->machine();
  if (!instance || (machine != nullptr && (!machine->has_agent() || machine->is_suspended()))) {
    co_return ok();
  }
  // The files follow from these two flags.
  const std::string wanted = cat(wire::encode_fields(protocol::Furnish{plan.env}),
                                 plan.trusts_node ? "n" : "", plan.trusts_gateway ? "g" : "");
  const std::string& id = sandbox->record.id;
  const bool is_bare = plan.env.empty() && !plan.trusts_node;
  const Member& known = members_[id];
  if (known.furnished_in.lock() == instance ? known.furnished == wanted : is_bare) {
    co_return ok();
  }
  const std::string request = wire::encode(
      uplinks_.furnishing(plan, protocol::kFurnishedFolder, sandbox->record.description.shape.env));
  DSEC_CO_TRY(socket, instance->connect());
  AgentLink link(std::move(socket));
  auto done = co_await link.send(request);
  if (done) {
    done = (co_await link.expect<protocol::Done>(after(30s))).map([](protocol::Done) {});
  }
  if (const auto member = members_.find(id); done && member != members_.end()) {
    member->second = {wanted, instance};
  }
  // A sandbox that has filled that folder, or a guest that has harmed its agent, goes without.
  if (!done && machine == nullptr && done.error().os_error != 0) {
    co_return fail(Code::no_capacity, "the sandbox's agent did not answer; try again");
  }
  co_return ok();
}

Task<Result<>> Networks::join(SandboxPtr verifier, SandboxPtr agent) {
  const std::string& id = agent->record.id;
  if (private_networks_.place_of(id) == nullptr) {
    DSEC_CO_CHECK(private_networks_.join(id, {id}));
    DSEC_CO_CHECK(co_await refresh(agent));
  }
  const auto* place = private_networks_.place_of(id);
  if (place == nullptr) {
    co_return Failure(agent->gone());
  }
  DSEC_CO_CHECK(private_networks_.join(verifier->record.id, {place->network}));
  co_return co_await refresh(verifier);
}

// Gives whether it has a link.
bool Networks::let_go(const Sandbox& sandbox) {
  const std::string& id = sandbox.record.id;
  private_networks_.leave(id);
  if (has_own_secrets(sandbox.record.description.network)) {
    uplinks_.workers().submit([folder = uplinks_.folder(), id] { remove_secrets(folder, id); });
  }
  return members_.erase(id) > 0;
}

void Networks::tear_down(const SandboxPtr& sandbox) {
  if (let_go(*sandbox)) {
    detaching_[sandbox->record.id] = std::make_shared<Event>();
    spawn(detach(sandbox));
  }
}

void Networks::discard(const Sandbox& sandbox) {
  if (let_go(sandbox)) {
    spawn(drop_link(sandbox.record.id));
  }
}

Task<> Networks::drop_link(std::string id) { co_await uplinks_.collect(std::move(id), true); }

Task<> Networks::detach(SandboxPtr sandbox) {
  co_await collect(sandbox, true);
  detaching_.extract(sandbox->record.id).mapped()->set();
}

Task<network::Report> Networks::collect(SandboxPtr sandbox, bool detach) {
  co_await adopted_.wait();
  network::Report report = co_await uplinks_.collect(sandbox->record.id, detach);
  for (const network::Incident& incident : report.incidents) {
    witness_(sandbox, incident);
  }
  co_return report;
}

Task<> Networks::before_work(SandboxPtr sandbox) {
  if (members_.contains(sandbox->record.id)) {
    co_await uplinks_.until_restored();
  }
  if (const auto member = members_.find(sandbox->record.id);
      member != members_.end() && member->second.problem) {
    co_await mend(sandbox);
  }
}

Task<Result<>> Networks::vouch_for(SandboxPtr sandbox, Deadline began, bool failed) {
  const auto member = members_.find(sandbox->record.id);
  if (member == members_.end()) {
    co_return ok();
  }
  const std::optional<Error> problem = member->second.problem;
  const network::Report report = co_await collect(sandbox, false);
  // With nothing allowed, a gateway that is down does what was asked.
  if (sandbox->record.description.network.rules.allowed.empty() &&
      private_networks_.place_of(sandbox->record.id) == nullptr) {
    co_return ok();
  }
  if (problem && failed) {
    co_return Failure(Error{Code::network_unavailable,
                            "the sandbox has lost its network: " + problem->message,
                            Executed::yes});
  }
  co_return check_report(report, began, failed);
}

Task<> Networks::flush(SandboxPtr sandbox) {
  if (const auto found = detaching_.find(sandbox->record.id); found != detaching_.end()) {
    const auto detached = found->second;
    co_await detached->wait();
  } else if (members_.contains(sandbox->record.id)) {
    co_await collect(sandbox, false);
  }
}

Task<Result<std::vector<network::RecordingSummary>>> Networks::recordings() {
  const auto list = [&] { return network::list_recordings(*store_); };
  co_return co_await store_workers_.run(list);
}

Task<Result<>> Networks::remove_recording(std::string name) {
  const auto remove = [&] {
    found_recordings_.erase(name);
    return network::remove_recording(*store_, name);
  };
  co_return co_await store_workers_.run(remove);
}

}  // namespace dsec
