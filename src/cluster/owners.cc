#include "cluster/owners.h"

namespace dsec::cluster {
namespace {

std::string owner_key(const std::string& name) { return "owners/" + name; }

}  // namespace

Task<Result<>> Owners::take(std::string name) {
  if (!is_leased()) {
    co_return fail(Code::node_unavailable, "node ", membership_.name(),
                   " cannot renew its lease in etcd, so it takes no durable rollout; try again");
  }
  DSEC_CO_TRY(owner, co_await etcd_.get(owner_key(name)));
  const bool is_anothers = owner.value && owner.value != membership_.name();
  if (is_anothers) {
    co_await membership_.catch_up();
  }
  int64_t epoch = 0;
  if (!is_anothers || membership_.roster()->is_lost(node_id_of(*owner.value))) {
    Transaction taking;
    taking.unchanged.emplace_back(owner.key, owner.revision);
    taking.writes.push_back({owner.key, membership_.name()});
    auto made = co_await etcd_.commit(taking);
    if (!made) {
      made.error().executed =
          Executed::no;  // Nothing has started, and taking it twice is harmless.
      co_return Failure(made.error());
    }
    epoch = *made;
  }
  co_return epoch != 0 ? ok() : fail(Code::no_capacity, "another node has the rollout; try again");
}

Task<Result<>> Owners::release(std::string name) {
  DSEC_CO_TRY(owner, co_await etcd_.get(owner_key(name)));
  if (owner.value == membership_.name()) {
    Transaction removal;
    removal.unchanged.emplace_back(owner.key, owner.revision);
    removal.writes.push_back({owner.key});
    DSEC_CO_CHECK(co_await etcd_.commit(removal));
  }
  co_return ok();
}

Task<Result<std::optional<NodeId>>> Owners::holder(std::string name) {
  DSEC_CO_TRY(owner, co_await etcd_.get(owner_key(name)));
  const NodeId id = node_id_of(owner.value.value_or(""));
  co_return owner.value && !membership_.roster()->is_lost(id) ? std::optional(id) : std::nullopt;
}

Task<Result<>> Owners::forget(std::string name) {
  Transaction removal;
  removal.writes.push_back({owner_key(name)});
  DSEC_CO_CHECK(co_await etcd_.commit(removal));
  co_return ok();
}

}  // namespace dsec::cluster
