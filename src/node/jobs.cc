#include "node/jobs.h"

#include "async/lanes.h"
#include "base/log.h"
#include "base/scope_exit.h"

namespace dsec {
namespace {

constexpr size_t kMostJobs = 10'000;
constexpr size_t kLanes = 64;

using Action = std::function<Task<Result<bool>>(SandboxPtr)>;

Task<Result<JobChange>> change_each(const std::vector<SandboxPtr>& members, const Action& action) {
  JobChange change{members.size()};
  std::optional<Error> failure;
  const std::function<Task<>(size_t)> one = [&](size_t number) -> Task<> {
    const auto changed = co_await action(members[number]);
    change.changed += changed.value_or(false) ? 1 : 0;
    if (!changed && members[number]->live()) {
      failure = changed.error();
    }
  };
  co_await in_lanes(members.size(), kLanes, one);
  co_return failure ? Failure(*failure) : Result<JobChange>(change);
}

bool is_removal_due(const Lease& lease) {
  return lease.lapsed_at_ms != 0 && lease.remove_after_ms != 0 &&
         static_cast<uint64_t>(unix_millis()) >= lease.lapsed_at_ms + lease.remove_after_ms;
}

}  // namespace

Result<> Jobs::adopt() {
  bool whole = true;
  DSEC_CHECK(store_.database().run("SELECT name, settings FROM jobs", {}, [&](const Row& row) {
    JobSettings& settings = settings_[std::string(row.bytes(0))];
    whole = wire::decode_fields(row.bytes(1), settings);
    settings.expires_at = after(std::chrono::milliseconds(settings.lease.ttl_ms));
    return whole;
  }));
  for (const auto& [id, sandbox] : sandboxes_.live()) {
    if (sandbox->paused() && sandbox->record.paused_by == Cause::lease) {
      paused_by_lease_.insert(sandbox->record.job);
    }
  }
  return whole ? ok() : fail(Code::internal, "the state database holds a damaged job");
}

Task<Result<JobChange>> Jobs::pause(const std::string& job, Cause cause, bool wait_for_memory) {
  const std::vector<SandboxPtr> members = sandboxes_.members_of(job);
  const Action pause_one = [&](SandboxPtr sandbox) {
    return pauses_.pause(std::move(sandbox), cause);
  };
  auto change = co_await change_each(members, pause_one);
  // Only now, or it would slow the freezing of the rest.
  for (const SandboxPtr& sandbox : members) {
    pauses_.reclaim(sandbox);
  }
  if (change && wait_for_memory) {
    const Deadline deadline = after(10min);
    uint64_t bytes = 0;
    for (const SandboxPtr& sandbox : members) {
      bytes += (co_await Pauses::until_reclaimed(sandbox, deadline)).value_or(0);
    }
    change->reclaimed_bytes = bytes;
  }
  co_return change;
}

Task<Result<JobChange>> Jobs::resume(const std::string& job, Cause cause) {
  const std::vector<SandboxPtr> members = sandboxes_.members_of(job);
  const Action resume_one = [&](SandboxPtr sandbox) {
    return pauses_.resume(std::move(sandbox), cause, cause != Cause::caller);
  };
  co_return co_await change_each(members, resume_one);
}

Task<Result<>> Jobs::remove(const std::string& job, StopReason reason) {
  on_removal_(job);
  paused_by_lease_.erase(job);
  DSEC_CO_CHECK(co_await sandboxes_.stop_job(job, reason));
  const JobSettings none;
  co_return co_await save(job, none);
}

JobSettings Jobs::settings(const std::string& job) const {
  const auto found = settings_.find(job);
  return found == settings_.end() ? JobSettings() : found->second;
}

// A renewal changes nothing that is stored, and so writes nothing.
Task<Result<>> Jobs::save(const std::string& job, const JobSettings& settings) {
  const JobSettings before = this->settings(job);
  const bool is_empty = settings.lease.ttl_ms == 0 && settings.model.url.empty();
  const auto is_kin = [top = auth::top_of(auth::split_job(job).project)](const auto& entry) {
    return auth::top_of(auth::split_job(entry.first).project) == top;
  };
  if (!is_empty && !settings_.contains(job) && settings_.size() >= kMostJobs &&
      std::cmp_greater_equal(std::ranges::count_if(settings_, is_kin), kMostJobs)) {
    co_return fail(Code::quota_exceeded, kMostJobs,
                   " jobs have a lease or a model; delete old ones");
  }
  const auto keep = [&](const JobSettings& kept) {
    settings_[job] = kept;
    if (kept.lease.ttl_ms == 0 && kept.model.url.empty()) {
      settings_.erase(job);
    }
  };
  keep(settings);
  const std::string bytes = wire::encode_fields(settings);
  if (bytes == wire::encode_fields(before)) {
    co_return ok();
  }
  const auto write = [&] {
    Database& database = store_.database();
    return is_empty ? database.run("DELETE FROM jobs WHERE name = ?", {job})
                    : database.run("INSERT OR REPLACE INTO jobs VALUES (?, ?)", {job, Blob{bytes}});
  };
  const auto written = co_await store_.run_short(write);
  if (!written) {
    keep(before);
  }
  co_return written;
}

Task<Result<>> Jobs::set_lease(const std::string& job, Lease lease) {
  JobSettings changed = settings(job);
  changed.lease = lease;
  changed.expires_at = after(std::chrono::milliseconds(lease.ttl_ms));
  DSEC_CO_CHECK(co_await save(job, changed));
  // A lapse that is still being enforced resumes them itself.
  if (lease.ttl_ms != 0 && enforcing_.contains(job)) {
    renewed_meanwhile_.insert(job);
  } else if (lease.ttl_ms != 0) {
    DSEC_CO_CHECK(co_await undo_lapse(job));
  }
  co_return ok();
}

Task<Result<>> Jobs::undo_lapse(const std::string& job) {
  if (paused_by_lease_.erase(job) == 0) {
    co_return ok();
  }
  const auto resumed = co_await resume(job, Cause::lease);
  if (!resumed) {
    paused_by_lease_.insert(job);
  }
  co_return resumed.map([](const JobChange&) {});
}

Task<Result<>> Jobs::set_model(const std::string& job, const ModelEndpoint& model) {
  JobSettings changed = settings(job);
  changed.model = model;
  DSEC_CO_CHECK(co_await save(job, changed));
  model_changed_.set();
  co_return ok();
}

Task<> Jobs::wait_for_model(Duration longest) {
  model_changed_.clear();
  co_await model_changed_.wait(after(longest));
}

Task<> Jobs::watch_leases() {
  while (true) {
    co_await sleep_for(settings_.empty() ? 500ms : 100ms);
    std::vector<std::string> due;
    for (const auto& [job, settings] : settings_) {
      const Lease& lease = settings.lease;
      const bool lapses = lease.ttl_ms != 0 && lease.lapsed_at_ms == 0;
      if ((lapses || is_removal_due(lease)) && Clock::now() > settings.expires_at &&
          enforcing_.insert(job).second) {
        due.push_back(job);
      }
    }
    for (std::string& job : due) {
      spawn(enforce(std::move(job)));
    }
  }
}

// The lapse is stored last, so that after a crash in the middle, the job lapses again.
Task<> Jobs::enforce(std::string job) {
  const ScopeExit done([&] { enforcing_.erase(job); });
  const Deadline expired_at = settings(job).expires_at;
  Result<> enforced;
  if (is_removal_due(settings(job).lease)) {
    log_info("job ", quote(auth::split_job(job).name),
             " is removed, since its lease was not renewed");
    enforced = co_await remove(job, StopReason::lease_expired);
  } else {
    paused_by_lease_.insert(job);
    enforced = (co_await pause(job, Cause::lease, false)).map([](const JobChange&) {});
    JobSettings lapsed = settings(job);
    if (enforced && lapsed.expires_at == expired_at && lapsed.lease.ttl_ms != 0) {
      log_info("job ", quote(auth::split_job(job).name),
               " is paused, since its lease was not renewed");
      lapsed.lease.lapsed_at_ms = static_cast<uint64_t>(unix_millis());
      enforced = co_await save(job, lapsed);
    }
  }
  if (!enforced) {
    log_warning("the lease of job ", quote(auth::split_job(job).name), ": ",
                enforced.error().message);
    co_await sleep_for(1s);
  }
  while (renewed_meanwhile_.erase(job) > 0) {
    co_await undo_lapse(job);
  }
}

}  // namespace dsec
