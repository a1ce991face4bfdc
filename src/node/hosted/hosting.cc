#include "node/hosted/hosting.h"

#include "base/crypto.h"
#include "base/log.h"

namespace dsec {

Hosting::Hosting(Driver::Parts parts, const AdmissionPolicy& admission, std::string api_key)
    : parts_(parts),
      table_(parts.store.database()),
      driver_(parts, admission.max_sandboxes, std::move(api_key)),
      most_pending_(admission.max_queued + admission.max_sandboxes) {
  parts_.jobs.on_removal([this](const std::string& job) {
    if (const auto members = pending_.find(job); members != pending_.end()) {
      for (const RolloutPtr& rollout : members->second) {
        rollout->cancelled = true;
      }
    }
  });
}

Result<> Hosting::adopt() {
  DSEC_TRY(last, table_.last_finished_at_us());
  last_finished_at_us_ = last;
  DSEC_TRY(records, table_.unfinished());
  for (RolloutRecord& record : records) {
    const auto rollout = std::make_shared<Rollout>(std::move(record));
    if (!rollout->record.status.worker_id.empty()) {
      rollout->disturbance.note("a restart of the server");
    }
    begin(rollout);
  }
  return {};
}

void Hosting::serve_with(Driver::OpenGateway open_gateway) {
  driver_.serve_with(std::move(open_gateway));
}

void Hosting::abandon_all() {
  for (const auto& [job, members] : pending_) {
    for (const RolloutPtr& rollout : members) {
      rollout->cancelled = true;
      rollout->is_abandoned = true;
    }
  }
}

void Hosting::begin(const RolloutPtr& rollout) {
  pending_[rollout->record.job].insert(rollout);
  ++pending_count_;
  post([this, rollout] { spawn(see_through(rollout)); });
}

Task<Result<Submitted>> Hosting::submit(const std::string& job, const std::string& key,
                                        const Submission& submission) {
  const std::string bytes = wire::encode_fields(submission);
  RolloutRecord record{.job = job, .key = key, .fingerprint = sha256_hex(bytes)};
  const auto look_up = [&] { return table_.find(job, key); };
  DSEC_CO_TRY(earlier, co_await parts_.store.run(look_up));
  if (!earlier) {
    if (pending_count_ >= most_pending_) {
      co_return fail(Code::no_capacity, pending_count_,
                     " hosted rollouts are pending (admission.max_queued); try again");
    }
    DSEC_CO_CHECK(co_await driver_.check(submission, job));
    const auto insert = [&]() -> Result<std::optional<RolloutRecord>> {
      DSEC_TRY(rival, look_up());
      DSEC_CHECK(rival ? ok() : table_.insert(record, bytes));
      return std::move(rival);
    };
    DSEC_CO_TRY(rival, co_await parts_.store.run(insert));
    earlier = std::move(rival);
  }
  if (!earlier) {
    begin(std::make_shared<Rollout>(record));
    co_return Submitted{std::move(record)};
  }
  if (earlier->fingerprint != record.fingerprint) {
    co_return fail(Code::key_conflict, "key ", quote(key),
                   " belongs to a rollout that was submitted with other fields; use a new key");
  }
  co_return Submitted{std::move(*earlier), true};
}

Task<> Hosting::see_through(RolloutPtr rollout) {
  RolloutRecord record = rollout->record;
  record.status = co_await driver_.drive(rollout);
  if (rollout->is_abandoned) {
    record.status.failed = true;
    record.status.error = {Code::sandbox_lost, "its node was lost; submit it again, with a new key",
                           Executed::unknown};
  }
  // On the store's thread, so that the times rise in the order in which readers can see them.
  const auto write = [&] {
    record.finished_at_us = last_finished_at_us_ =
        std::max(last_finished_at_us_ + 1, unix_millis() * 1000);
    return table_.update(record);
  };
  while (true) {
    const auto written = co_await parts_.store.run(write);
    if (written) {
      break;
    }
    log_warning("the result of rollout ", quote(record.key), " waits: ", written.error().message);
    co_await sleep_for(5s);
  }
  const auto members = pending_.find(record.job);
  members->second.erase(rollout);
  if (members->second.empty()) {
    pending_.erase(members);
  }
  --pending_count_;
  finished_.set();
}

Task<> Hosting::report(RolloutPtr rollout, Error fault) {
  RolloutStatus& status = rollout->record.status;
  if (traits(fault.code).retryable && fault.executed == Executed::no) {
    rollout->disturbance.note("a fault of the platform: " + fault.message);
  } else if (!std::exchange(status.failed, true)) {
    status.error = protocol::failed(fault);
    const RolloutRecord record = rollout->record;
    const auto write = [&] { return table_.update(record); };
    co_await parts_.store.run(write);
  }
}

Task<Result<RolloutRecord>> Hosting::find(const std::string& job, const std::string& key) {
  const auto look_up = [&] { return table_.find(job, key); };
  DSEC_CO_TRY(record, co_await parts_.store.run(look_up));
  if (!record) {
    co_return fail(Code::not_found, "job ", quote(auth::split_job(job).name),
                   " has no hosted rollout ", quote(key));
  }
  co_return std::move(*record);
}

Task<Result<Collected>> Hosting::collect(const std::string& job, int64_t cursor, size_t limit,
                                         Deadline deadline, const Abandoned& abandoned) {
  const auto count_pending = [&]() -> uint64_t {
    const auto members = pending_.find(job);
    return members == pending_.end() ? 0 : members->second.size();
  };
  const auto select = [&] { return table_.finished(job, cursor, limit); };
  while (true) {
    // Counted first: one that finishes meanwhile is then pending or listed, and never neither.
    const uint64_t pending = count_pending();
    DSEC_CO_TRY(finished, co_await parts_.store.run(select));
    if (!finished.empty() || pending == 0 || Clock::now() >= deadline || abandoned()) {
      co_return Collected{std::move(finished), pending};
    }
    if (count_pending() == pending) {
      finished_.clear();
      co_await finished_.wait(std::min(deadline, after(1s)));
    }
  }
}

Task<> Hosting::keep_house(int64_t retention_s) {
  const auto forget_old = [&] {
    return table_.forget_finished_before((unix_millis() - retention_s * 1000) * 1000);
  };
  while (true) {
    const auto forgotten = co_await parts_.store.run(forget_old);
    co_await sleep_for(forgotten.value_or(0) > 0 ? 10ms : 10s);
  }
}

}  // namespace dsec
