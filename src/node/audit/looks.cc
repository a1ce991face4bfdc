#include "node/audit/looks.h"

#include "audit/counts.h"
#include "audit/survey.h"
#include "backend/machine.h"
#include "node/audit/sandbox_trees.h"

namespace dsec {
namespace {

constexpr Duration kQuickLook = 200ms;
constexpr Duration kLongestLook = 60s;
// A look that ran out of time on less CPU than this was held up by the node, not by the files.
constexpr Duration kBusyLook = 10s;

Duration thread_cpu() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

audit::Places places_of(const Subject& subject) {
  const Shape& shape = subject.sandbox->record.description.shape;
  const Image& image = subject.stack->image;
  std::vector<std::string> env = shape.env;
  env.insert(env.end(), image.env.begin(), image.env.end());
  return {shape.workdir.empty() ? image.workdir : shape.workdir, env};
}

}  // namespace

struct Looks::Sight {
  Traces traces;
  bool is_busy = false;
  Result<audit::Surveyed> files;
  Duration cpu{};

  std::optional<Error> failure() const { return files ? files->failure : files.error(); }
};

int64_t moment_in(const Span& span, int64_t file_us, int64_t now_us) {
  constexpr int64_t kLagUs = 10'000;
  constexpr int64_t kGuestLagUs = 3'000'000;
  if (file_us == 0 || file_us + kLagUs < span.last_look_us || file_us > now_us) {
    return span.end_us;
  }
  const int64_t lag_us = span.is_of_guest ? kGuestLagUs : kLagUs;
  const bool is_of_steps = span.first_step_us != 0 && file_us + lag_us >= span.first_step_us;
  return std::max(file_us, is_of_steps ? span.first_step_us : span.last_look_us);
}

Task<Result<>> Looks::load(const Subject& subject) {
  Watch& watch = *subject.watch;
  if (watch.baseline) {
    co_return ok();
  }
  audit::Baseline baseline{.rules = subject.sandbox->record.description.shape.audit_rules};
  int64_t entry = -1;
  bool is_whole = true;
  const auto select = [&] {
    return store_.database().run("SELECT begun_entry, baseline FROM audits WHERE sandbox = ?",
                                 {subject.sandbox->record.serial}, [&](const Row& row) {
                                   entry = row.number(0);
                                   is_whole = wire::decode_fields(row.bytes(1), baseline) &&
                                              baseline.version == 1;
                                   return false;
                                 });
  };
  DSEC_CO_CHECK(co_await store_.run_short(select));
  if (!is_whole) {
    co_return fail(Code::unsupported, "its baseline is damaged, or is from a newer dsec");
  }
  if (!watch.baseline) {
    watch.begun_entry = entry;
    watch.has_rows = watch.has_rows || entry >= 0;
    watch.span.last_look_us = sql(baseline.begun_us);
    watch.baseline = std::make_shared<const audit::Baseline>(std::move(baseline));
  }
  co_return ok();
}

// If this fails, the next server reports again what has been counted since the last that did not.
Task<> Looks::save_tally(const Subject& subject) {
  subject.watch->tally.handle = subject.sandbox->record.handle;
  subject.watch->has_rows = true;
  const std::string bytes = wire::encode_fields(subject.watch->tally);
  const auto write = [&] {
    return store_.database().run("INSERT OR REPLACE INTO tallies VALUES (?, ?)",
                                 {subject.sandbox->record.serial, Blob{bytes}});
  };
  co_await store_.run_short(write, bytes.size());
}

void Looks::start(const Subject& subject) {
  Watch& watch = *subject.watch;
  if (watch.looking) {
    return;
  }
  watch.looking = std::make_shared<Event>();
  Span span = watch.span;
  span.is_of_guest = subject.instance->machine() != nullptr;
  span.end_us = std::exchange(watch.dirty, false) && span.end_us != 0 ? span.end_us : unix_micros();
  watch.span = {.last_look_us = unix_micros(), .shares_network = watch.joined_verifiers > 0};
  spawn(look(subject, span));
}

Task<bool> Looks::catch_up(const Subject& subject, Deadline deadline) {
  const Watch& watch = *subject.watch;
  if (const auto earlier = watch.looking) {
    if (!co_await earlier->wait(deadline)) {
      co_return false;
    }
  }
  if (watch.needs_look() && !watch.is_void) {
    start(subject);
  }
  if (const auto ours = watch.looking) {
    co_return co_await ours->wait(deadline);
  }
  co_return true;
}

// Empty for a full VM, whose files cannot be read.
Task<Result<image::OpenRoot>> Looks::reach_files(const Subject& subject) {
  Machine* machine = subject.instance->machine();
  if (machine == nullptr) {
    co_return container_root(subject.instance);
  }
  if (subject.sandbox->record.description.shape.kind == BackendKind::fullvm) {
    co_return image::OpenRoot();
  }
  if (machine->is_suspended() || machine->fate() != Fate::alive || subject.watch->is_void) {
    co_return fail(Code::unsupported, "its guest was not running");
  }
  co_return co_await machine->open_changes(-1);
}

Task<Result<Looks::Sight>> Looks::gather(const Subject& subject, bool quickly) {
  DSEC_CO_CHECK(co_await load(subject));
  DSEC_CO_TRY(open_root, co_await reach_files(subject));
  const bool is_vm = subject.instance->machine() != nullptr;
  const bool is_last = subject.watch->closed != nullptr;
  const auto baseline = subject.watch->baseline;
  const auto judged = subject.watch->judged;
  const audit::Places places = places_of(subject);
  Sight sight{subject.watch->tally.traces};
  const auto read = [&] {
    const Duration before = thread_cpu();
    sight.is_busy = is_vm || subject.instance->has_processes();
    subject.instance->read_traces(sight.traces);
    const auto survey = [&](audit::Trees& trees) {
      static const audit::Judged nothing;
      return audit::survey(trees, places, *baseline, judged ? *judged : nothing,
                           sight.is_busy && !is_last);
    };
    if (open_root) {
      sight.files = with_trees(stacks_, *subject.stack, baseline->own_layers, open_root,
                               quickly ? kQuickLook : kLongestLook, survey);
    }
    sight.cpu = thread_cpu() - before;
    return true;
  };
  Workers& host_workers = quickly ? quick_ : slow_;
  co_await (is_vm ? guests_ : host_workers).run(read);
  subject.watch->allowance.spend(sight.cpu, Clock::now());
  co_return std::move(sight);
}

void Looks::report(const Subject& subject, const Span& span, Sight& sight) {
  Watch& watch = *subject.watch;
  const Sandbox& sandbox = *subject.sandbox;
  Traces before = watch.tally.traces;
  if (span.shares_network) {
    before.unrouted = sight.traces.unrouted;
    before.refused = sight.traces.refused;
    before.connections = sight.traces.connections;
  }
  auto sightings = audit::judge_traces(before, sight.traces, span.active,
                                       sandbox.record.description.shape.pids_limit);
  if (std::exchange(watch.disk_seen_over, sandbox.disk.last_over) < sandbox.disk.last_over) {
    sightings.push_back({audit::FindingKind::flood, "disk, up to the limit", 0, 1, true});
  }
  const std::optional<Error> failure = sight.failure();
  watch.was_busy = sight.is_busy || failure;
  watch.look_gap.clear();
  if (sight.files) {
    std::ranges::move(sight.files->sightings, std::back_inserter(sightings));
  }
  if (!failure) {
    watch.judged = sight.files->judged.empty()
                       ? nullptr
                       : std::make_shared<const audit::Judged>(std::move(sight.files->judged));
    if (sight.files->postponed) {
      watch.look_gap = "programs and hooks were not looked at: a package is being installed";
    }
  } else {
    watch.look_gap = "its files were not looked at: " + failure->message;
    if (failure->code == Code::too_large ||
        (failure->code == Code::request_timeout && sight.cpu >= kBusyLook)) {
      sightings.push_back({audit::FindingKind::flood, "files, too many to audit", 0, 1, true});
    }
  }
  for (audit::Sighting& sighting : sightings) {
    sighting.at_us =
        std::max(moment_in(span, sighting.at_us, unix_micros()), sql(watch.baseline->begun_us));
    findings_.report(subject.sandbox, std::move(sighting));
  }
}

Task<> Looks::look(Subject subject, Span span) {
  Watch& watch = *subject.watch;
  watch.is_slow = watch.is_slow || subject.instance->machine() != nullptr;
  const bool quickly = !watch.is_slow;
  auto sight = co_await gather(subject, quickly);
  if (quickly && sight && sight->failure() && sight->failure()->code == Code::request_timeout) {
    watch.is_slow = watch.is_slow || sight->cpu > kQuickLook / 4;  // Or the node has held it up.
    sight = co_await gather(subject, false);
  }
  if (!sight) {
    watch.was_busy = true;
    watch.look_gap = "its files were not looked at: " + sight.error().message;
  } else if (!watch.is_void) {
    watch.is_slow = sight->cpu > kQuickLook / 4;
    report(subject, span, *sight);
    // A peak of processes changes often, and matters only at the limit.
    Traces before = std::exchange(watch.tally.traces, sight->traces);
    if (sight->traces.most_processes < subject.sandbox->record.description.shape.pids_limit) {
      before.most_processes = sight->traces.most_processes;
    }
    if (before != sight->traces && !watch.closed) {
      co_await save_tally(subject);
    }
  }
  std::exchange(watch.looking, nullptr)->set();
}

Task<Result<audit::Baseline>> Looks::take_baseline(const Subject& subject,
                                                   const audit::Rules& rules) {
  DSEC_CO_TRY(open_root, co_await reach_files(subject));
  if (!open_root) {
    co_return audit::Baseline{.rules = rules};
  }
  const audit::Places places = places_of(subject);
  const size_t own_layers = subject.stack->changes.size();
  const auto take = [&] {
    return with_trees(
        stacks_, *subject.stack, own_layers, open_root, 5 * kLongestLook,
        [&](audit::Trees& trees) { return audit::take_baseline(trees, places, rules); });
  };
  Workers& workers = subject.instance->machine() != nullptr ? guests_ : slow_;
  DSEC_CO_TRY(baseline, co_await workers.run(take));
  baseline.own_layers = own_layers;
  co_return std::move(baseline);
}

}  // namespace dsec
