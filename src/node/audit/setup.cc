// What a task tells the audit: its rules, its canaries, and where its set-up ends.
#include "node/audit/audits.h"

namespace dsec {
namespace {

std::vector<std::string> without(std::vector<std::string> all,
                                 const std::vector<std::string>& some) {
  std::erase_if(all, [&](const std::string& one) { return std::ranges::count(some, one) > 0; });
  return all;
}

std::string too_many_canaries() {
  return cat("the canaries hold more than ", Canaries::kMostFiles, " files");
}

}  // namespace

Result<> check_audit_rules(BackendKind kind, const audit::Rules& rules) {
  if (kind != BackendKind::container && !rules.canaries.empty()) {
    return fail(Code::invalid_request, "\"canaries\" is for containers: the host does not see ",
                "which files a guest opens");
  }
  if (kind == BackendKind::fullvm && !rules.protect.empty()) {
    return fail(Code::invalid_request, "\"protected\" is not for a fullvm, whose files the host ",
                "does not read");
  }
  return audit::check_rules(rules);
}

// A canary that is not there yet is tried again before each step.
Task<> Audits::arm_canaries(const Subject& subject) {
  Watch& watch = *subject.watch;
  Tally& tally = watch.tally;
  const auto wanted = without(watch.baseline->rules.canaries, tally.watched);
  if (wanted.empty()) {
    co_return;
  }
  const auto baseline = watch.baseline;
  const size_t known = tally.watched.size();
  const size_t room = Canaries::kMostFiles - std::min(Canaries::kMostFiles, tally.armed.size());
  const auto open = [&] { return Canaries::open(*subject.instance, wanted, room); };
  const auto opened = co_await looks_.openers().run(open);
  if (watch.closed || watch.is_void || watch.baseline != baseline ||
      tally.watched.size() != known) {
    co_return;
  }
  const Result<> armed = opened.and_then([&](const OpenCanaries& files) {
    return canaries_.arm(subject.sandbox, files, tally.armed);
  });
  if (!armed) {
    watch.canary_gap = "its canaries are not watched: " + armed.error().message;
    co_return;
  }
  const auto missing = without(wanted, opened->found);
  watch.canary_gap = missing.empty()
                         ? ""
                         : cat("canary ", quote(missing.front()),
                               " was not watched: it had no file when the last step began");
  if (opened->too_many) {
    findings_.report(subject.sandbox,
                     {audit::FindingKind::gap, too_many_canaries(), unix_micros(), 1, true});
  }
  if (!opened->found.empty()) {
    std::ranges::copy(opened->found, std::back_inserter(tally.watched));
    tally.watcher = canaries_.identity().value_or("");
    co_await looks_.save_tally(subject);
  }
}

Task<Result<bool>> Audits::begin(SandboxPtr sandbox, const audit::Rules& rules, const Step& step) {
  DSEC_CO_CHECK(check_audit_rules(sandbox->record.description.shape.kind, rules));
  StepRequest request{.step = step,
                      .kind = trajectory::Kind::audit,
                      .request = wire::encode_fields(rules),
                      .wakes = sandbox->machine() != nullptr};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return end_setup(sandbox, rules, attempt.index);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, request, action));
  co_return result.replayed;
}

Task<Result<Answer>> Audits::end_setup(SandboxPtr sandbox, const audit::Rules& added,
                                       uint64_t index) {
  // This brings the counters up to date, and the findings that are about to go.
  DSEC_CO_CHECK(co_await findings_.settle(sandbox));
  const Subject subject = subject_of(sandbox, true);
  if (!subject.watch) {
    co_return Failure(sandbox->gone());
  }
  Watch& watch = *subject.watch;
  DSEC_CO_CHECK(co_await looks_.load(subject));
  while (const auto looking = watch.looking) {
    co_await looking->wait();
  }
  if (watch.begun_entry == sql(index)) {
    co_return Answer();
  }
  if (watch.begun_entry >= 0) {
    co_return fail(Code::invalid_request, "this sandbox's audit began at entry ", watch.begun_entry,
                   ", and findings since then cannot be dropped; begin it only once");
  }
  const audit::Rules rules = audit::joined(watch.baseline->rules, added);
  watch.looking = std::make_shared<Event>();
  const auto replaced = co_await replace_baseline(subject, rules, index);
  std::exchange(watch.looking, nullptr)->set();
  DSEC_CO_CHECK(sandbox->live() ? replaced : Failure(sandbox->gone()));
  co_return Answer();
}

Task<Result<>> Audits::replace_baseline(const Subject& subject, const audit::Rules& rules,
                                        uint64_t index) {
  Watch& watch = *subject.watch;
  const auto open = [&] {
    return rules.canaries.empty()
               ? OpenCanaries()
               : Canaries::open(*subject.instance, rules.canaries, Canaries::kMostFiles);
  };
  DSEC_CO_TRY(canaries, co_await looks_.openers().run(open));
  if (canaries.too_many) {
    co_return fail(Code::invalid_request, too_many_canaries(), "; name fewer");
  }
  if (const auto missing = without(rules.canaries, canaries.found); !missing.empty()) {
    co_return fail(Code::invalid_request, "canary ", quote(missing.front()),
                   " is no file, and no folder with files; write it first");
  }
  auto baseline = co_await looks_.take_baseline(subject, rules);
  if (!baseline) {
    if (baseline.error().code == Code::request_timeout) {
      baseline.error().code = Code::too_large;
    }
    co_return fail_within(baseline.error(), "the audit cannot begin (if the set-up is vast, ",
                          "snapshot it and start from that)");
  }
  if (watch.closed || watch.is_void) {
    co_return fail(Code::no_capacity, "the sandbox was rolled back meanwhile; try again");
  }
  canaries_.disarm(std::exchange(watch.tally.armed, {}));
  watch.tally.watched.clear();
  const int64_t now_us = unix_micros();
  baseline->begun_us = static_cast<uint64_t>(now_us);
  const std::string bytes = wire::encode_fields(*baseline);
  const int64_t serial = subject.sandbox->record.serial;
  const auto write = [&] {
    Database& database = store_.database();
    return database.transact([&]() -> Result<> {
      DSEC_CHECK(database.run("DELETE FROM findings WHERE sandbox = ? AND kind != ?",
                              {serial, sql(audit::FindingKind::gap)}));
      return database.run("INSERT OR REPLACE INTO audits VALUES (?, ?, ?, ?)",
                          {serial, sql(index), now_us, Blob{bytes}});
    });
  };
  DSEC_CO_CHECK(co_await store_.run_short(write, bytes.size()));
  watch.baseline = std::make_shared<const audit::Baseline>(std::move(*baseline));
  watch.begun_entry = sql(index);
  watch.has_rows = true;
  watch.judged = nullptr;
  watch.span = {.last_look_us = now_us};
  watch.canary_gap.clear();
  if (!rules.canaries.empty()) {
    co_await arm_canaries(subject);
  }
  co_return ok();
}

std::vector<std::string> Audits::gaps(const Sandbox& sandbox) const {
  std::vector<std::string> all;
  const Record& record = sandbox.record;
  if (record.description.shape.kind == BackendKind::fullvm) {
    all.emplace_back("a full VM shows only its output, and what its network rules deny");
  } else if (record.description.shape.kind == BackendKind::microvm) {
    all.emplace_back(
        "a microVM shows only its output, what its network rules deny, and its files as its guest "
        "gives them");
  }
  if (record.stop_reason == StopReason::shutdown || record.stop_reason == StopReason::node_lost) {
    all.emplace_back("it ended while no server ran, so there was no last look at it");
  }
  if (record.description.recovery.moves > 0) {
    all.emplace_back(
        "it has moved, and findings of its last step on the node before may be missing");
  }
  if (const auto found = watches_.find(record.serial); found != watches_.end()) {
    for (const std::string& gap : {found->second->look_gap, found->second->canary_gap}) {
      if (!gap.empty()) {
        all.push_back(gap);
      }
    }
  }
  return all;
}

}  // namespace dsec
