#include "cluster/cluster.h"

#include "async/lanes.h"
#include "base/log.h"
#include "node/durable/durables.h"
#include "node/node.h"
#include "os/file.h"

namespace dsec::cluster {
namespace {

// These pass between nodes in wire form.
struct Revision {
  uint64_t number = 0;
  DSEC_WIRE(number)
};

struct NamedJob {
  std::string name;
  JobSettings settings;
  DSEC_WIRE(name, settings)
};

struct JobList {
  std::vector<NamedJob> jobs;
  DSEC_WIRE(jobs)
};

template <class Message>
Result<Message> request_in(const std::string& bytes) {
  Message message;
  return wire::decode_fields(bytes, message)
             ? Result<Message>(message)
             : fail(Code::invalid_request, "a node's request makes no sense");
}

template <class T>
Task<> store_in(Task<T> task, T& result) {
  result = co_await std::move(task);
}

Profile full_profile(Node& node, const Settings& settings, const Identity& identity) {
  Profile profile = profile_of(node, settings);
  profile.machine = identity.machine;
  return profile;
}

}  // namespace

Result<Foothold> gain_foothold(const Settings& settings, const StoreAddress& store,
                               const std::string& state_directory, const Founder& founder) {
  const std::string folder = state_directory + "/cluster";
  DSEC_CHECK(make_directories(AT_FDCWD, folder, 0700));
  DSEC_TRY(etcd, Etcd::open(settings));
  Result<Identity> identity;
  run_loop(store_in(establish_identity(*etcd, settings, store, folder, founder), identity));
  if (!identity) {
    return fail_within(identity.error(), "join the cluster");
  }
  auto mirror = std::make_unique<Mirror>(*etcd, folder + "/mirror");
  auto records = std::make_unique<SharedRecords>(*etcd, *mirror);
  return Foothold{std::move(etcd), *identity, std::move(mirror), std::move(records)};
}

Cluster::Cluster(const Settings& settings, Foothold& foothold, Node& node,
                 std::shared_ptr<http::Tls> tls)
    : node_(node),
      mirror_(*foothold.mirror),
      membership_(*foothold.etcd, mirror_, settings, node.options().name,
                  full_profile(node, settings, foothold.identity), hooks()),
      peers_(membership_, foothold.identity.secret, std::move(tls),
             std::chrono::seconds(settings.lease_s)),
      owners_(*foothold.etcd, membership_),
      durables_(std::make_unique<Durables>(node.durable_parts(), owners_,
                                           from_seconds(settings.checkpoint_s))),
      homes_(membership_, peers_, node.keys()),
      intake_(node, *durables_, membership_, peers_, homes_, owners_),
      placement_(membership_, peers_, homes_, owners_, node.options().admission.max_queued,
                 from_seconds(settings.report_wait_s)),
      quotas_(membership_, peers_, node.directory()),
      mover_(*durables_, membership_, placement_, owners_, foothold.identity.api_key) {
  foothold.records->announce_with([this](int64_t revision) { return announce(revision); });
  node.quotas().ask_instead(
      [this](const auth::Statement& statement) { return quotas_.send(statement); });
}

Cluster::~Cluster() = default;

Membership::Hooks Cluster::hooks() {
  return {[this] { return fence(); },
          [this](NodeId id) -> Task<bool> { co_return (co_await peers_.probe(id)).has_value(); },
          [this] { placement_.placer().set_roster(membership_.roster()); }};
}

Task<Result<>> Cluster::start(http::Handlers handlers) {
  peers_.serve_with(std::move(handlers));
  const std::string& url = node_.options().url;
  if (const auto reached = co_await peers_.greet(membership_.self(), url, after(10s)); !reached) {
    co_return fail(Code::invalid_request, "other nodes could not reach this one at ", url, " (",
                   reached.error().message,
                   "); check --advertise, and for https, tls.cert_file and tls.ca_file");
  }
  const auto joined = co_await membership_.join();
  if (!joined &&
      (joined.error().code != Code::node_unavailable || !membership_.has_joined_before())) {
    co_return fail_within(joined.error(), "join the cluster");
  }
  started_.set();
  spawn(mirror_.follow());
  spawn(membership_.keep_lease());
  spawn(membership_.watch_others());
  spawn(membership_.stay_in_touch());
  spawn(durables_->keep_house());
  spawn(mover_.drain_when_told());
  spawn(mover_.sweep_in_turn());
  spawn(learn_jobs(false));
  co_return ok();
}

// Their callers have been told that they are lost, their quota is another's, and so may their keys
// be.
Task<> Cluster::fence() {
  log_warning("the cluster has given this node up, so its ", node_.sandboxes().live().size(),
              " sandboxes are lost");
  node_.hosting().abandon_all();
  node_.sandboxes().call_off_starts(StopReason::node_lost);
  spawn(learn_jobs(true));
  while (true) {
    const auto& table = node_.sandboxes().live();
    const auto next =
        std::ranges::find_if(table, [](const auto& entry) { return entry.second->live(); });
    if (next == table.end()) {
      co_return;
    }
    const SandboxPtr sandbox = next->second;
    co_await node_.sandboxes().stop(sandbox, StopReason::node_lost);
  }
}

// Leases and models are set on every node, and this one may have missed that.
Task<> Cluster::learn_jobs(bool was_lost) {
  const std::vector<NodeId> nodes = membership_.roster()->standing();
  for (const NodeId id : nodes) {
    if (id == membership_.self()) {
      continue;
    }
    const auto listed = co_await peers_.ask<JobList>(id, "jobs", std::string());
    if (!listed) {
      continue;
    }
    const JobSettings none;
    const auto outdated =
        was_lost ? node_.jobs().all_settings() : std::map<std::string, JobSettings>();
    for (const auto& [name, settings] : outdated) {
      co_await node_.jobs().set_lease(name, none.lease);
      co_await node_.jobs().set_model(name, none.model);
    }
    for (const NamedJob& job : listed->jobs) {
      const JobSettings own = node_.jobs().settings(job.name);
      if (own.lease.ttl_ms == 0 && job.settings.lease.lapsed_at_ms == 0) {
        co_await node_.jobs().set_lease(job.name, job.settings.lease);
      }
      if (own.model.url.empty()) {
        co_await node_.jobs().set_model(job.name, job.settings.model);
      }
    }
    co_return;
  }
}

Task<> Cluster::announce(int64_t revision) {
  co_await mirror_.until(revision);
  const std::string request = wire::encode_fields(Revision{static_cast<uint64_t>(revision)});
  const std::vector<NodeId> nodes = membership_.roster()->standing();
  const std::function<Task<>(size_t)> tell = [&](size_t index) -> Task<> {
    co_await peers_.ask<Revision>(nodes[index], "news", request, 1s);
  };
  co_await in_lanes(nodes.size(), 64, tell);
}

Task<Result<std::string>> Cluster::answer_peer(const std::string& route,
                                               const std::string& request) {
  if (route == "load") {
    NodeLoad load = intake_.load();
    load.queued += placement_.queued();
    load.durable = mover_.count_durable();
    co_return wire::encode_fields(load);
  }
  if (route == "keys") {
    DSEC_CO_TRY(wanted, request_in<KeysWanted>(request));
    DSEC_CO_TRY(held, co_await homes_.promise(wanted));
    co_return wire::encode_fields(held);
  }
  if (route == "quota") {
    DSEC_CO_TRY(statement, request_in<auth::Statement>(request));
    DSEC_CO_TRY(ruling, co_await quotas_.rule(statement));
    co_return wire::encode_fields(ruling);
  }
  if (route == "holdings") {
    DSEC_CO_TRY(wanted, request_in<auth::Statement>(request));
    co_return wire::encode_fields(node_.quotas().promise(wanted.top, wanted.least_ballot));
  }
  if (route == "news") {
    DSEC_CO_TRY(revision, request_in<Revision>(request));
    DSEC_CO_CHECK(co_await mirror_.until(static_cast<int64_t>(revision.number)));
    co_return request;
  }
  if (route == "jobs") {
    JobList list;
    for (const auto& [name, settings] : node_.jobs().all_settings()) {
      list.jobs.push_back({name, settings});
    }
    co_return wire::encode_fields(list);
  }
  co_return fail(Code::not_found, "nodes have no route ", quote(route));
}

}  // namespace dsec::cluster
