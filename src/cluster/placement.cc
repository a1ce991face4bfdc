#include "cluster/placement.h"

#include <bit>

#include "async/lanes.h"
#include "base/crypto.h"
#include "cluster/intake.h"
#include "node/durable/archive.h"

namespace dsec::cluster {
namespace {

constexpr Duration kShunSilent = 2s;

std::string take_header(http::Reply& reply, std::string_view name) {
  std::string value(http::find_header(reply.headers, name));
  std::erase_if(reply.headers, [&](const auto& header) { return header.first == name; });
  return value;
}

// By size too, so that a large one that fits nowhere holds up no small one.
std::string queue_name(const Demand& demand) {
  return cat(std::bit_width(demand.request_bytes / kMiB), ' ', demand.sort());
}

Failure none_can_take(const Demand& demand) {
  std::string needs = demand.needs_vm ? ", QEMU" : "";
  needs += demand.needs_gpu ? ", a GPU" : "";
  needs += demand.request_bytes > 0
               ? cat(", ", demand.request_bytes / kMiB, " MiB for memory_request_mb")
               : "";
  for (const std::string& label : demand.labels) {
    needs += cat(", the label ", quote(label));
  }
  return fail(Code::invalid_request, "no node of the cluster has all that this needs",
              needs.replace(0, 1, ":"), "; see \"dsec node ls\"");
}

}  // namespace

Placement::Placement(Membership& membership, Peers& peers, Homes& homes, Owners& owners,
                     uint64_t max_queued, Duration report_patience)
    : membership_(membership),
      peers_(peers),
      homes_(homes),
      owners_(owners),
      max_queued_(max_queued),
      placer_(hash64(random_hex(8)), report_patience) {
  placer_.set_roster(membership_.roster());
  peers_.report_to([this](NodeId id, NodeLoad load) {
    placer_.report(id, std::move(load), Clock::now());
    for (const auto& [sort, queue] : queues_) {
      queue->gate.poke();
    }
  });
}

Task<Result<http::Reply>> Placement::place(const http::Message& message, const Order& order,
                                           const Abandoned& abandoned) {
  const auto home_now = [&] {
    return membership_.roster()->home_of(bucket_of(order.hash)).value_or(membership_.self());
  };
  const Errand errand{.role = Errand::Role::home, .order = order};
  while (true) {
    const NodeId home = order.hash == 0 ? membership_.self() : home_now();
    auto placing = home == membership_.self() ? place_as_home(message, order, abandoned)
                                              : peers_.call(home, message, errand, abandoned);
    auto reply = co_await std::move(placing);
    if (order.hash == 0 ||
        (reply ? reply->status != 503 : reply.error().code != Code::node_unavailable)) {
      co_return reply;
    }
    if (!reply && !order.key.empty()) {
      reply.error().executed = Executed::no;  // Its key makes it safe to send again.
    }
    if (home_now() == home || order.key.empty()) {
      co_return reply;
    }
  }
}

Task<Result<http::Reply>> Placement::place_as_home(const http::Message& message, const Order& order,
                                                   const Abandoned& abandoned) {
  Search search{order, abandoned, after(std::chrono::milliseconds(order.wait_ms))};
  if (order.hash == 0) {
    co_return co_await try_nodes(message, search);
  }
  while (keys_in_flight_.contains(order.hash)) {
    const auto other = keys_in_flight_[order.hash];
    if (!co_await other->wait(search.deadline + 30s)) {
      co_return fail(
          Code::no_capacity,
          "a create with that key or private network is still waiting for room; try again");
    }
  }
  const auto ours = keys_in_flight_[order.hash] = std::make_shared<Event>();
  const ScopeExit release([&] {
    ours->set();
    keys_in_flight_.erase(order.hash);
  });
  auto reply = co_await try_nodes(message, search);
  if (!reply && reply.error().code == Code::node_unavailable && !order.key.empty()) {
    reply.error().executed = Executed::no;
  }
  co_return reply;
}

Result<std::optional<NodeId>> Placement::known_place(const Order& order) {
  const auto place = order.hash == 0 ? std::nullopt : homes_.table().find(order.hash);
  if (!place || !membership_.roster()->is_lost(place->node)) {
    return place ? std::optional(place->node) : std::nullopt;
  }
  const bool is_by_key = order.hash == key_hash(order.job, order.key);
  if (place->is_confirmed && is_by_key && !order.is_durable &&
      order.demand.kind == Demand::Kind::sandbox) {
    return fail(Code::sandbox_lost, "the sandbox with key ", quote(order.key),
                " is lost (node_lost); create a new one, with a new key");
  }
  return std::nullopt;
}

Task<Result<http::Reply>> Placement::try_nodes(const http::Message& message, Search& search) {
  const Order& order = search.order;
  KeyTable& table = homes_.table();
  Errand errand{.role = Errand::Role::offer, .order = order};
  std::optional<NodeId> chosen;
  for (unsigned stale = 0; stale < 3;) {
    // Also after a wait for room, since the home may have changed meanwhile.
    if (order.hash != 0) {
      DSEC_CO_TRY(ballot, co_await homes_.open(bucket_of(order.hash)));
      errand.ballot = static_cast<uint64_t>(ballot);
    }
    DSEC_CO_TRY(known, known_place(order));
    if (!known && !chosen) {
      DSEC_CO_TRY(found, co_await find_node(search));
      chosen = found;
      continue;
    }
    const NodeId id = known ? *known : *chosen;
    chosen.reset();
    // Before the offer, so that a retry goes there too if nobody knows whether it was taken.
    table.note(order.hash, {id, known && table.find(order.hash)->is_confirmed, Clock::now()});
    auto reply = co_await offer(id, message, errand, search.abandoned);
    const std::string refusal = reply ? take_header(*reply, kRefusalHeader) : "";
    if (refusal == "stale") {
      ++stale;
      table.drop(bucket_of(order.hash));
      co_await membership_.catch_up();
      continue;
    }
    if (reply && reply->status < 300) {
      table.note(order.hash, {id, true, Clock::now()});
    }
    const bool never_left = !reply && !known && reply.error().code == Code::node_unavailable &&
                            reply.error().executed == Executed::no;
    if (refusal.empty() && !never_left) {
      co_return reply;
    }
    table.erase(order.hash);
    placer_.shun(id, after(never_left ? kShunSilent : kShunRefuser));
    if (std::ranges::count(search.tried, id) == 0) {
      search.tried.push_back(id);
    }
    search.last_refusal = never_left ? reply.error().message : reply->body;
  }
  co_return fail(Code::node_unavailable, "the key's home is changing; try again");
}

Task<Result<http::Reply>> Placement::offer(NodeId id, const http::Message& message,
                                           const Errand& errand, const Abandoned& abandoned) {
  placer_.began(id, errand.order.demand, Clock::now());
  auto reply = co_await peers_.call(id, message, errand, abandoned);
  placer_.ended(id, errand.order.demand);
  const std::string report =
      from_base64(reply ? take_header(*reply, kLoadHeader) : "").value_or("");
  if (NodeLoad load; !report.empty() && wire::decode_fields(report, load)) {
    placer_.report(id, std::move(load), Clock::now());
  }
  co_return reply;
}

Task<> Placement::ask_for_reports(std::vector<NodeId> nodes, std::shared_ptr<Event> answered) {
  const std::function<Task<>(size_t)> ask = [&](size_t index) -> Task<> {
    if (const auto load = co_await peers_.probe(nodes[index]); !load) {
      placer_.shun(nodes[index], after(kShunRefuser));
    }
  };
  co_await in_lanes(nodes.size(), nodes.size(), ask);
  answered->set();
}

// While a create may wait, a node that has refused it is worth another try later.
std::optional<NodeId> Placement::choose(const Search& search) {
  const Deadline now = Clock::now();
  const bool may_return =
      search.order.demand.kind == Demand::Kind::sandbox && now < search.deadline;
  return placer_.choose(search.order.demand, now,
                        std::span(search.tried).first(may_return ? 0 : search.tried.size()),
                        search.order.is_durable);
}

Task<Result<NodeId>> Placement::find_node(Search& search) {
  const Order& order = search.order;
  // The refusal may have been because another node has the rollout.
  if (order.is_durable && !search.tried.empty()) {
    DSEC_CO_TRY(holder, co_await owners_.holder(rollout_name(order.job, order.key)));
    if (holder && std::ranges::count(search.tried, *holder) == 0) {
      co_return *holder;
    }
  }
  auto chosen = choose(search);
  if (std::vector<NodeId> stale = placer_.take_stale(); !stale.empty()) {
    const auto answered = std::make_shared<Event>();
    spawn(ask_for_reports(std::move(stale), answered));
    co_await answered->wait(after((chosen ? 1 : 10) * placer_.report_patience()));
    chosen = choose(search);
  }
  const bool is_sandbox = order.demand.kind == Demand::Kind::sandbox;
  if (chosen && !(is_sandbox && queues_.contains(queue_name(order.demand)))) {
    co_return *chosen;
  }
  const auto is_able = [&](const Member& member) {
    return can_ever_take(member.profile, order.demand);
  };
  if (!membership_.roster()->members().empty() &&
      std::ranges::none_of(membership_.roster()->members(), is_able)) {
    co_return none_can_take(order.demand);
  }
  if (!is_sandbox) {
    co_return fail(Code::no_capacity, "no open node takes it", search.tried.empty() ? "" : ": ",
                   search.last_refusal);
  }
  co_return co_await queue_for_room(search);
}

Task<Result<NodeId>> Placement::queue_for_room(Search& search) {
  const Order& order = search.order;
  if (queued_ >= max_queued_) {
    co_return fail(Code::no_capacity, "the cluster is full, and ", queued_,
                   " creates are queued at this node (admission.max_queued)");
  }
  const std::string sort = queue_name(order.demand);
  std::shared_ptr<Queue>& slot = queues_[sort];
  const std::shared_ptr<Queue> queue = slot = slot ? slot : std::make_shared<Queue>();
  std::optional<NodeId> chosen;
  const Gate::Obstacle lack_of_room = [&] {
    chosen = choose(search);
    queue->served[order.job] += chosen ? 1 : 0;
    if (std::vector<NodeId> stale = placer_.take_stale(); !stale.empty()) {
      spawn(ask_for_reports(std::move(stale), std::make_shared<Event>()));
    }
    return chosen ? "" : "no room";
  };
  ++queued_;
  const auto passed =
      co_await queue->gate.pass(lack_of_room, search.deadline, search.abandoned, order.job);
  --queued_;
  if (const auto listed = queues_.find(sort);
      listed != queues_.end() && listed->second->gate.waiting() == 0) {
    queues_.erase(listed);
  }
  const auto is_open_to_it = [&](const Member& member) {
    return member.takes_work() && can_ever_take(member.profile, order.demand);
  };
  if (!passed && std::ranges::none_of(membership_.roster()->members(), is_open_to_it)) {
    co_return fail(Code::no_capacity,
                   "every node that could take it is cordoned, draining, lost or without a lease; "
                   "see \"dsec node ls\"");
  }
  if (!passed) {
    co_return fail(Code::no_capacity, "the cluster is full: no open node that can take it has room",
                   search.tried.empty() ? "" : cat(" (", search.last_refusal, ")"),
                   "; delete sandboxes, add nodes, or raise wait_s");
  }
  co_return *chosen;
}

}  // namespace dsec::cluster
