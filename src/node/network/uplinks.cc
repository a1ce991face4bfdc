#include "node/network/uplinks.h"

#include <algorithm>

#include "async/lanes.h"
#include "backend/machine.h"
#include "base/log.h"
#include "base/scope_exit.h"
#include "network/secrets.h"
#include "network/tun.h"
#include "os/file.h"

namespace dsec {
namespace {

network::Configure settings_for(const UplinkOptions& options, const network::Survey& survey) {
  const StoreAddress& store = options.store;
  return {options.policy.allow_private,
          survey.http_proxy,
          survey.https_proxy,
          survey.no_proxy,
          options.api_port,
          options.disk_reserve_bytes,
          options.policy.max_recorded_bytes,
          options.writer,
          store.location,
          store.endpoint,
          store.region,
          store.ca_file,
          store.access_key,
          store.secret_key,
          store.session_token};
}

bool is_suspended(Instance& instance) {
  return instance.machine() != nullptr && instance.machine()->is_suspended();
}

}  // namespace

Result<> check_report(const network::Report& report, Deadline began, bool failed) {
  const uint64_t since = std::max<uint64_t>(network::monotonic_ns(began), 1);
  // Even a success may be of half a download.
  if (report.broken_until_ns >= since) {
    return Failure(Error{Code::network_unavailable, "the node's gateway was down while this ran",
                         Executed::yes});
  }
  if (failed && report.troubled_at_ns >= since) {
    return Failure(Error{Code::network_unavailable,
                         "the node failed a connection to " + report.trouble, Executed::yes});
  }
  return {};
}

Uplinks::Uplinks(Fd folder, UplinkOptions options, Backend& backend)
    : folder_(std::move(folder)),
      options_(std::move(options)),
      gateway_(folder_.get(), [&backend] { return backend.open_helper_cgroups(); }) {
  for (const auto& [name, secret] : options_.policy.secrets) {
    const auto& found = secrets_[name] = network::read_secret(secret);
    if (!found) {
      log_warning("network.secrets.", name, " cannot be used: ", found.error().message);
    }
  }
}

Task<> Uplinks::learn_settings() {
  if (!surveyed_) {
    const auto ours = surveyed_ = std::make_shared<Event>();
    const auto survey = [&] { return network::survey_node(options_.policy); };
    survey_ = co_await workers_.run(survey);
    ours->set();
    co_return;
  }
  const auto other = surveyed_;
  co_await other->wait();
}

Task<Result<network::Plan>> Uplinks::plan(const network::Wishes& wishes) {
  co_await learn_settings();
  auto plan = network::make_plan(wishes, options_.policy, survey_, secrets_);
  if (!plan && plan.error().code == Code::network_unavailable) {
    surveyed_.reset();  // The next one asks again.
  }
  co_return plan;
}

protocol::Furnish Uplinks::furnishing(const network::Plan& plan, std::string_view folder,
                                      const std::vector<std::string>& own_env) const {
  auto furnish = network::furnishing_for(plan, folder, survey_.trust, gateway_.authority());
  std::erase_if(furnish.env, [&](std::string_view entry) {
    const std::string_view name = entry.substr(0, entry.find('=') + 1);
    return std::ranges::any_of(own_env,
                               [&](const std::string& own) { return own.starts_with(name); });
  });
  return furnish;
}

Task<Result<>> Uplinks::open_gateway() {
  while (const auto other = opening_) {
    co_await other->wait();
  }
  if (gateway_.is_open()) {
    co_return ok();
  }
  opening_ = std::make_shared<Event>();
  const ScopeExit done([&] { std::exchange(opening_, nullptr)->set(); });
  co_await learn_settings();
  const auto write_trust = [&] {
    return replace_file(folder(), std::string(network::kTrustFile), survey_.trust, 0600);
  };
  DSEC_CO_CHECK(co_await workers_.run(write_trust));
  const network::Configure settings = settings_for(options_, survey_);
  DSEC_CO_CHECK(co_await gateway_.open(settings, workers_));
  if (!std::exchange(watching_, true)) {
    spawn(watch_gateway());
  }
  co_return ok();
}

Task<> Uplinks::watch_gateway() {
  while (true) {
    co_await gateway_.until_gone();
    log_warning("the gateway has ended, and no sandbox has a network until it is back");
    co_await restore();
  }
}

void Uplinks::adopt(std::string id, std::shared_ptr<Instance> instance, network::Grant grant) {
  const network::Attach request{.id = id, .grant = std::move(grant), .was_attached = true};
  links_[std::move(id)] = std::make_shared<Uplink>(request, std::move(instance), false);
}

Task<> Uplinks::take_over() {
  if (links_.empty() && !gateway_.is_running()) {
    restored_.set();
  } else {
    co_await restore();
  }
}

Task<> Uplinks::restore() {
  constexpr size_t kLanes = 8;
  constexpr int kMostRounds = 10;
  restored_.clear();
  for (Duration rest = 100ms; !co_await open_gateway(); rest = std::min<Duration>(2 * rest, 10s)) {
    co_await sleep_for(rest);
  }
  std::vector<UplinkPtr> pending;
  pending.reserve(links_.size());
  for (const auto& [id, link] : links_) {
    pending.push_back(link);
  }
  for (int round = 1; round <= kMostRounds && !pending.empty(); ++round) {
    std::vector<UplinkPtr> failed;
    const std::function<Task<>(size_t)> mend = [&](size_t index) -> Task<> {
      const auto attached = co_await attach(pending[index]);
      if (!attached && pending[index]->instance->alive()) {
        failed.push_back(pending[index]);
      }
      if (!attached && round == kMostRounds) {
        log_warning("sandbox ", pending[index]->request.id,
                    " has no network: ", attached.error().message);
      }
    };
    co_await in_lanes(pending.size(), kLanes, mend);
    pending = std::move(failed);
    co_await sleep_for(pending.empty() ? 0ms : round * 20ms);
  }
  restored_.set();
  const network::Sweep sweep;
  co_await gateway_.call<protocol::Done>(sweep);
}

Task<> Uplinks::until_restored() {
  const Deadline deadline = after(20s);
  // The gateway may have died a moment ago.
  while (watching_ && restored_.is_set() && !gateway_.is_open() && Clock::now() < deadline) {
    co_await sleep_for(1ms);
  }
  co_await restored_.wait(deadline);
}

Task<Result<>> Uplinks::connect(std::string id, std::shared_ptr<Instance> instance,
                                network::Grant grant) {
  UplinkPtr& place = links_[id];
  place = place ? place : std::make_shared<Uplink>();
  const UplinkPtr link = place;
  link->request.id = std::move(id);
  link->request.grant = std::move(grant);
  link->needs_wire = link->needs_wire || link->instance != instance;
  link->instance = std::move(instance);
  auto attached = co_await attach(link);
  if (!attached) {
    co_await sleep_for(50ms);  // For a gateway that has just died to be seen as gone.
    attached = co_await attach(link);
  }
  co_return attached;
}

Task<Result<>> Uplinks::attach(UplinkPtr link) {
  while (const auto other = link->attaching) {
    co_await other->wait();
  }
  link->attaching = std::make_shared<Event>();
  const ScopeExit done([&] { std::exchange(link->attaching, nullptr)->set(); });
  const auto found = links_.find(link->request.id);
  if (found == links_.end() || found->second != link) {
    co_return ok();
  }
  DSEC_CO_CHECK(co_await open_gateway());
  co_return co_await send_link(*link);
}

Task<Result<>> Uplinks::send_link(Uplink& link) {
  const auto instance = link.instance;
  if (!link.needs_wire || is_suspended(*instance)) {
    DSEC_CO_TRY(attached, co_await gateway_.call<network::Attached>(link.request));
    link.request.was_attached = true;
    link.needs_wire = link.needs_wire || !attached.has_wire;
  }
  if (!link.needs_wire || is_suspended(*instance)) {
    co_return ok();
  }
  const auto wire = co_await open_wire(instance);
  if (!wire) {
    co_return fail(Code::network_unavailable,
                   "the sandbox cannot be given a network: ", wire.error().message,
                   "; see \"dsec doctor\"");
  }
  link.request.kind =
      instance->machine() != nullptr ? network::WireKind::frames : network::WireKind::packets;
  DSEC_CO_CHECK(co_await gateway_.call<network::Attached>(link.request, wire->get()));
  link.request.was_attached = true;
  link.needs_wire = link.instance != instance;
  co_return ok();
}

Task<Result<Fd>> Uplinks::open_wire(std::shared_ptr<Instance> instance) {
  if (Machine* machine = instance->machine()) {
    co_return co_await machine->connect_network();
  }
  const auto open = [&]() -> Result<Fd> {
    DSEC_TRY(network_namespace, instance->open_network());
    return network::open_container_wire(network_namespace.get());
  };
  co_return co_await workers_.run(open);
}

Task<network::Report> Uplinks::collect(std::string id, bool detach) {
  const auto found = links_.find(id);
  if (found == links_.end()) {
    co_return network::Report();
  }
  const UplinkPtr link = found->second;
  if (detach) {
    links_.erase(found);
  }
  while (const auto other = link->attaching) {
    co_await other->wait();
  }
  const network::Collect request{id, detach};
  auto answer = co_await gateway_.call<network::Report>(request);
  network::Report report = std::move(answer).value_or(network::Report{false, UINT64_MAX});
  // A guest can unplug its own card, so for a VM the lack of a wire proves nothing.
  if (!report.has_wire && link->instance->machine() == nullptr && link->instance->alive()) {
    report.broken_until_ns = UINT64_MAX;
  }
  // So that one failure to restore it is not for good.
  if (!report.has_wire && !detach) {
    co_await attach(link);
  }
  co_return report;
}

}  // namespace dsec
