// dsec image import --from-list.
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>

#include "cli/display.h"
#include "cli/image_calls.h"
#include "cli/import_queue.h"
#include "cli/import_source.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr int64_t kUsualJobs = 4;
// Some registries count pulls over six hours.
constexpr double kUsualRateLimitWaitSeconds = 8 * 3600;
constexpr Duration kServerWait = 5min;
constexpr Duration kIdlePause = 50ms;

// Takes out the entries whose name the server has from the same source.
Result<> drop_imported(Api& api, std::vector<ListEntry>& entries) {
  DSEC_TRY(answer, api.call({"GET", {"images"}}));
  std::unordered_map<std::string, std::string> sources;
  for (const json::object& image : objects_at(answer, "images")) {
    if (text_at(image, "kind") != "layer") {
      sources[text_at(image, "name")] = text_at(image, "source");
    }
  }
  std::erase_if(entries,
                [&](const ListEntry& entry) { return sources[entry.name] == entry.source; });
  return {};
}

// Gives the registries that --creds or --authfile has a login for.
Result<std::set<std::string>> check_logins(const std::vector<ListEntry>& entries,
                                           ImportOptions options) {
  std::map<std::string, std::string> samples;
  for (const ListEntry& entry : entries) {
    samples.try_emplace(origin_of(entry.source), entry.source);
  }
  samples.erase("");
  if (options.creds && samples.size() > 1) {
    return fail(Code::invalid_request, "the list names ", samples.size(),
                " registries, and each would be sent --creds; use --authfile");
  }
  std::set<std::string> origins;
  for (const auto& [origin, source] : samples) {
    options.source = source;
    const auto login = find_registry_auth(options);
    if (login) {
      origins.insert(origin);
    } else if (login.error().code != Code::not_found || login.error().os_error != 0) {
      return Failure(login.error());
    }
  }
  return origins;
}

class BulkImport {
 public:
  BulkImport(const std::vector<ListEntry>& entries, const ImportOptions& shared,
             std::set<std::string> with_login, Duration rate_limit_wait)
      : entries_(entries),
        shared_(shared),
        with_login_(std::move(with_login)),
        queue_(entries, rate_limit_wait) {}

  // One job. It ends when the list does, or when no import could succeed any more.
  void work(Api api) {
    std::unique_lock lock(mutex_);
    while (!queue_.finished() && outcome_.has_value()) {
      const auto attempt = queue_.take(Clock::now());
      lock.unlock();
      const auto done =
          attempt ? import(api, entries_[attempt->index]) : pause_for(kIdlePause, api.interrupt());
      lock.lock();
      if (!done && ends_the_run(done.error())) {
        outcome_ = done;
      } else if (attempt) {
        record(*attempt, done);
      }
    }
  }

  // These are for when every job has ended.
  const ImportQueue& queue() const { return queue_; }
  const Result<>& outcome() const { return outcome_; }

 private:
  static bool ends_the_run(const Error& error) {
    const bool is_server_gone = is_connection_failure(error) && error.executed == Executed::no;
    return is_server_gone || was_interrupted(error) || error.code == Code::unauthenticated;
  }

  Result<> import(Api& api, const ListEntry& entry) const {
    ImportOptions options = shared_;
    options.source = entry.source;
    options.name = entry.name;
    options.server_wait = kServerWait;
    if (!with_login_.contains(origin_of(entry.source))) {
      options.creds.reset();
      options.authfile.reset();
    }
    DSEC_CHECK(import_source(api, options, [](auto... /*progress*/) {}));
    return {};
  }

  void record(const ImportQueue::Attempt& attempt, const Result<>& done) {
    const ListEntry& entry = entries_[attempt.index];
    if (done) {
      queue_.succeed(attempt);
      notify(cat(count(), " imported ", entry.name));
      return;
    }
    const auto verdict = queue_.fail(attempt, done.error(), Clock::now());
    if (verdict.is_final) {
      notify(cat(count(), " failed ", entry.name, ": ", done.error().message));
    }
    if (verdict.others_failed > 0) {
      notify(cat("giving up on ", origin_of(entry.source), ", and on ", verdict.others_failed,
                 " more of its images; --rate-limit-wait allows a longer wait"));
    }
    if (verdict.pause) {
      notify(cat(origin_of(entry.source), " is limiting requests; trying again in ",
                 std::chrono::ceil<std::chrono::seconds>(*verdict.pause).count(), " s"));
    }
  }

  std::string count() const {
    return cat('[', queue_.succeeded() + queue_.failures().size(), '/', entries_.size(), ']');
  }

  const std::vector<ListEntry>& entries_;
  const ImportOptions& shared_;
  const std::set<std::string> with_login_;
  std::mutex mutex_;  // Guards what follows.
  ImportQueue queue_;
  Result<> outcome_;
};

// Itself a list, with each reason as a comment.
std::string list_failures(const std::vector<ListEntry>& entries, const ImportQueue& queue) {
  std::string text;
  for (const auto& [index, reason] : queue.failures()) {
    text += cat("# ", printable(reason), '\n', printable(format_entry(entries[index])), '\n');
  }
  return text;
}

}  // namespace

Result<int> bulk_import_command(Api& api, const BulkOptions& bulk, const ImportOptions& shared) {
  DSEC_TRY(entries, read_import_list(bulk.list.value()));
  DSEC_TRY(with_login, check_logins(entries, shared));
  const size_t listed = entries.size();
  if (!shared.replace) {
    DSEC_CHECK(drop_imported(api, entries));
  }
  const size_t skipped = listed - entries.size();
  notify(cat(entries.size(), " to import, ", skipped, " already there"));

  // No job takes a signal off the descriptor, so it wakes them all.
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM}));
  BulkImport run(entries, shared, std::move(with_login),
                 from_seconds(bulk.rate_limit_wait_s.value_or(kUsualRateLimitWaitSeconds)));
  std::vector<std::jthread> jobs(static_cast<size_t>(bulk.jobs.value_or(kUsualJobs)));
  for (std::jthread& job : jobs) {
    job = std::jthread(&BulkImport::work, &run, api.another(signals.get()));
  }
  jobs.clear();

  const ImportQueue& queue = run.queue();
  const size_t failed = queue.failures().size();
  DSEC_CHECK(print(list_failures(entries, queue)));
  notify(cat(queue.succeeded(), " imported, ", skipped, " already there, ", failed, " failed"));
  if (!queue.finished()) {
    notify(cat("stopped with ", entries.size() - queue.succeeded() - failed,
               " to go; run the same command again to go on"));
    return exit_code_after(run.outcome(), signals);
  }
  return failed == 0 ? 0 : 1;
}

}  // namespace dsec::cli
