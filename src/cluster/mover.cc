#include "cluster/mover.h"

#include <boost/json/serialize.hpp>

#include "base/log.h"
#include "node/durable/durables.h"
#include "node/network/secret_files.h"

namespace dsec::cluster {
namespace {

// Of those between two steps. One in a long command waits apart.
constexpr size_t kMostMoving = 16;
constexpr Duration kResumePatience = 60s;

bool is_in_step(const SandboxPtr& sandbox) {
  return sandbox->live() && sandbox->shipping && sandbox->shipping->steps > 0;
}

}  // namespace

size_t Mover::count_durable() const {
  const auto has_left = [](const SandboxPtr& sandbox) { return !sandbox->live(); };
  return durables_.live().size() + durables_.establishing() +
         static_cast<size_t>(std::ranges::count_if(moving_, has_left));
}

bool Mover::can_move(const Sandbox& sandbox) const {
  if (sandbox.machine() != nullptr && sandbox.shipping && sandbox.shipping->needs_point) {
    return false;
  }
  const Demand demand = order_for(sandbox.record.description, "", "", {}).demand;
  return std::ranges::any_of(membership_.roster()->members(), [&](const Member& member) {
    return member.takes_work() && can_ever_take(member.profile, demand);
  });
}

Task<> Mover::drain_when_told() {
  while (true) {
    co_await sleep_for(250ms);
    const Member* self = membership_.roster()->find(membership_.self());
    if (self == nullptr || self->scheduling != Scheduling::draining || !membership_.is_leased()) {
      continue;
    }
    size_t moving =
        moving_.size() - static_cast<size_t>(std::ranges::count_if(moving_, is_in_step));
    for (const SandboxPtr& sandbox : durables_.live()) {
      if (moving < kMostMoving && !moving_.contains(sandbox) && can_move(*sandbox)) {
        ++moving;
        moving_.insert(sandbox);
        spawn(move(sandbox));
      }
    }
  }
}

// If it cannot be resumed from here, its caller's next create does that.
Task<> Mover::move(SandboxPtr sandbox) {
  const ScopeExit done([&] { moving_.erase(sandbox); });
  const Record& record = sandbox->record;
  Result<> moved = co_await durables_.hand_over(sandbox);
  if (moved) {
    moved = co_await owners_.release(rollout_name(record.job, record.key));
  }
  if (moved && !has_own_secrets(record.description.network)) {
    moved = (co_await resume(record)).map([](const std::string&) {});
  }
  if (!moved && (sandbox->live() || record.stop_reason == StopReason::moved)) {
    log_warning("the move of sandbox ", record.id, " is not complete: ", moved.error().message);
    co_await sleep_for(sandbox->live() ? 5s : 0s);
  }
}

Task<Result<std::string>> Mover::resume(Record record) {
  const auth::Scoped job = auth::split_job(record.job);
  json::object body;
  body["image"] = record.description.shape.image;
  body["key"] = record.key;
  body["durable"] = true;
  if (!job.name.empty()) {
    body["job"] = job.name;
  }
  http::Message message{"POST", "/v1/sandboxes", {}, json::serialize(body)};
  message.headers.emplace_back("Authorization", "Bearer " + api_key_);
  message.headers.emplace_back("Dsec-Project", auth::shown_project(job.project));
  Order order = order_for(record.description, record.job, record.key, kResumePatience);
  order.only_resumes = true;
  const Abandoned never = [] { return false; };
  DSEC_CO_TRY(reply, co_await placement_.place(message, order, never));
  if (reply.status >= 300) {
    co_return Failure(error_in(reply));
  }
  co_return text_at(object_in(reply.body), "id");
}

Task<> Mover::sweep_in_turn() {
  while (true) {
    co_await sleep_for(std::min<Duration>(durables_.retention() / 4, 1h));
    for (unsigned shard = 0; shard < kArchiveShards; ++shard) {
      if (!membership_.is_leased() || membership_.roster()->home_of(shard) != membership_.self()) {
        continue;
      }
      const auto removed = co_await durables_.sweep(shard);
      if (!removed) {
        log_warning("old durable rollouts stay in the store: ", removed.error().message);
        break;
      }
      for (const std::string& name : *removed) {
        co_await owners_.forget(name);
      }
    }
  }
}

}  // namespace dsec::cluster
