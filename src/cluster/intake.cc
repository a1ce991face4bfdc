#include "cluster/intake.h"

#include "base/crypto.h"
#include "node/durable/durables.h"
#include "node/fncall/fncalls.h"
#include "node/node.h"

namespace dsec::cluster {

Profile profile_of(Node& node, const Settings& settings) {
  return {.url = node.options().url,
          .version = DSEC_VERSION,
          .labels = settings.labels,
          .overflow = settings.overflow,
          .has_vms = settings.has_vms,
          .gpus = node.fncalls().gpus(),
          .max_sandboxes = node.options().admission.max_sandboxes,
          .capacity_bytes = node.admission().load().memory.capacity_bytes};
}

NodeLoad load_of(Node& node) {
  const Admission& admission = node.admission();
  const Load load = admission.load();
  return {.sandboxes = load.sandboxes,
          .requested_bytes = load.requested_bytes,
          .free_bytes = load.memory.free_bytes,
          .starting = admission.waiting() + node.hosting().pending(),
          .queued = admission.waiting_for_room(),
          .fncalls = node.fncalls().requests(),
          .is_full =
              admission.is_short_of_room() || !shortage(0, load, node.options().admission).empty()};
}

NodeLoad Intake::load() const {
  NodeLoad load = load_of(node_);
  load.warm = warm_.filter();
  load.is_leased = membership_.is_leased();
  return load;
}

std::string Intake::obstacle(const Demand& demand) const {
  const Member* self = membership_.roster()->find(membership_.self());
  if (self == nullptr || self->is_lost) {
    return "it is joining the cluster again";
  }
  if (self->scheduling != Scheduling::open) {
    return cat("it is ", name_of(self->scheduling));
  }
  if (!can_ever_take(self->profile, demand)) {
    return "it lacks the backend, a GPU, a label or the memory";
  }
  return demand.kind == Demand::Kind::sandbox ? node_.admission().obstacle(demand.request_bytes)
                                              : "";
}

http::Reply Intake::refusal(std::string_view kind, const std::string& reason) const {
  return {503,
          {{std::string(kRefusalHeader), std::string(kind)},
           {std::string(kLoadHeader), to_base64(wire::encode_fields(load()))}},
          cat("node ", membership_.name(), ": ", reason)};
}

Task<Result<http::Reply>> Intake::consider(http::Message message, Errand offer,
                                           const Abandoned& abandoned) {
  const Order& order = offer.order;
  if (order.hash != 0 && !homes_.accepts(offer)) {
    co_return refusal("stale", "the key has another home");
  }
  std::multiset<uint64_t>& arriving = homes_.arriving();
  const auto arrival = order.hash != 0 ? arriving.insert(order.hash) : arriving.end();
  const ScopeExit leave([&] {
    if (order.hash != 0) {
      arriving.erase(arrival);
    }
  });
  const std::string name = order.is_durable ? rollout_name(order.job, order.key) : "";
  // An offer that its home gave up on may still be under way.
  const auto is_under_way = [&] {
    return arriving.count(order.hash) > 1 || durables_.is_establishing(name);
  };
  bool is_held = is_under_way();
  if (!is_held && order.hash != 0) {
    DSEC_CO_TRY(stored, co_await node_.keys().holds(order.hash, order.key, order.is_durable));
    is_held = stored;
  }
  std::string reason = is_held ? "" : obstacle(order.demand);
  if (reason.empty()) {
    offer.role = Errand::Role::here;
    offer.may_queue = is_held;
    DSEC_CO_TRY(reply,
                co_await peers_.call(membership_.self(), std::move(message), offer, abandoned));
    const Error error = reply.status == 503 ? error_in(reply) : Error();
    if (is_held || error.code != Code::no_capacity || error.executed != Executed::no ||
        is_under_way()) {
      if (reply.status < 300) {
        std::ranges::for_each(order.demand.images, [&](uint64_t image) { warm_.note(image); });
      }
      reply.headers.emplace_back(kLoadHeader, to_base64(wire::encode_fields(load())));
      co_return std::move(reply);
    }
    reason = error.message;
  }
  if (order.is_durable) {
    DSEC_CO_CHECK(co_await owners_.release(name));  // It may have been cut off here.
  }
  co_return refusal("full", reason);
}

}  // namespace dsec::cluster
