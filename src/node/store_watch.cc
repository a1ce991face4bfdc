#include "node/store_watch.h"

#include <csignal>

#include "base/log.h"

namespace dsec {
namespace {

constexpr Duration kStall = 2s;

Failure unavailable(std::string_view why, Executed executed) {
  return Failure(Error{Code::store_unavailable, std::string(why), executed});
}

std::string failed_read(const cache::Trouble& trouble) {
  return "a read of the image failed: " + trouble.failure;
}

Result<> verdict(const Sandbox& sandbox, const Ending& ending, const cache::Trouble& trouble) {
  const std::string blame = store_blame(ending, trouble);
  if (blame.empty()) {
    return {};
  }
  log_warning("a result in sandbox ", sandbox.record.id, " is void: ", blame);
  return unavailable("it ran, and its result is void: " + blame, Executed::yes);
}

}  // namespace

std::string store_blame(const Ending& ending, const cache::Trouble& trouble) {
  if (!trouble.failure.empty()) {
    return failed_read(trouble);
  }
  const Duration late = std::chrono::nanoseconds(trouble.late_ns);
  const Duration waited = std::chrono::nanoseconds(trouble.waited_ns);
  const bool stalled = std::chrono::nanoseconds(trouble.longest_late_ns) >= kStall;
  // What timeout(1) gives, and what it and its like kill with.
  constexpr unsigned kTimeoutExit = 124;
  const bool out_of_time = ending.timed_out || ending.exit_code == kTimeoutExit ||
                           ending.exit_code == 128 + SIGTERM || ending.exit_code == 128 + SIGKILL;
  const Duration too_late = std::max<Duration>(100ms, ending.wall / 10);
  if ((ending.exit_code != 0 && stalled) || (out_of_time && late >= too_late)) {
    return cat("it failed after the store had been ", late / 1ms, " ms late with reads");
  }
  if (ending.timed_out && waited > ending.wall / 2) {
    return cat("it timed out after it had waited ", waited / 1ms, " ms for the store");
  }
  return {};
}

Task<cache::Trouble> StoreWatch::ask(const Stack& stack, cache::Ask request) {
  const auto cache = stack.cache;
  if (!cache) {
    co_return cache::Trouble();
  }
  if (stack.is_broken()) {
    co_return cache::Trouble{"the node's cache process has ended"};
  }
  const cache::Pulse& pulse = cache->pulse();
  const uint64_t earliest = request.unasked_since != 0 ? request.unasked_since : request.since;
  if (pulse.last_failure < earliest && pulse.last_wait <= request.since) {
    co_return cache::Trouble();
  }
  for (const Layer& layer : stack.image.layers) {
    request.layers.push_back(cache::id_of(layer.digest));
  }
  const auto call = [&] { return cache->ask(request); };
  auto trouble = co_await askers_.run(call);
  co_return trouble ? std::move(*trouble) : cache::Trouble{trouble.error().message};
}

Task<cache::Trouble> StoreWatch::ask_about(SandboxPtr sandbox, Deadline began,
                                           std::optional<Deadline> unasked_since) {
  const StackPtr stack = sandbox->stack;
  if (!stack || !stack->cache) {
    co_return cache::Trouble();
  }
  const cache::Ask request{{},
                           sandbox->instance->reader_name(),
                           cache::ticks(began),
                           unasked_since ? std::max<uint64_t>(cache::ticks(*unasked_since), 1) : 0};
  co_return co_await ask(*stack, request);
}

Task<Result<>> StoreWatch::check_command(SandboxPtr sandbox, Deadline began, Ending ending) {
  if (!sandbox->stack || !sandbox->stack->cache) {
    co_return ok();
  }
  const Deadline unasked = std::min(began, sandbox->background_since.value_or(kNever));
  sandbox->background_since = Clock::now();
  if (!sandbox->instance->has_processes()) {
    sandbox->background_since.reset();
  }
  const auto trouble = co_await ask_about(sandbox, began, unasked);
  co_return verdict(*sandbox, ending, trouble);
}

Task<Result<>> StoreWatch::check_process(SandboxPtr sandbox, uint32_t id, Ending ending) {
  if (!sandbox->stack || !sandbox->stack->cache) {
    co_return ok();
  }
  const ProcessRecord known = sandbox->process(id);
  if (known.verdict) {
    co_return *known.verdict;
  }
  ending.wall = Clock::now() - known.began;
  const auto trouble = co_await ask_about(sandbox, known.began);
  const Result<> judged = verdict(*sandbox, ending, trouble);
  sandbox->process(id).verdict = judged;
  co_return judged;
}

Task<Result<>> StoreWatch::check_call(const Stack& stack, std::string reader, Deadline began,
                                      Deadline unasked_since, Ending ending) {
  const cache::Ask request{{}, std::move(reader), cache::ticks(began), cache::ticks(unasked_since)};
  const std::string blame = store_blame(ending, co_await ask(stack, request));
  co_return blame.empty() ? ok() : unavailable("the result is void: " + blame, Executed::yes);
}

Task<Result<>> StoreWatch::check_read(SandboxPtr sandbox, Deadline began) {
  const auto trouble = co_await ask_about(sandbox, began);
  co_return trouble.failure.empty() ? ok() : unavailable(failed_read(trouble), Executed::no);
}

Task<Result<>> StoreWatch::check_start(const Stack& stack, Deadline began, std::string reader) {
  const cache::Ask request{.reader = std::move(reader), .since = cache::ticks(began)};
  const auto trouble = co_await ask(stack, request);
  co_return trouble.failure.empty() ? ok() : unavailable(failed_read(trouble), Executed::no);
}

Task<Error> StoreWatch::explain(SandboxPtr sandbox, Deadline began, Error error) {
  const bool stalled = error.code == Code::transfer_interrupted || error.code == Code::no_capacity;
  const auto trouble = co_await ask_about(sandbox, began);
  const std::string blame = store_blame({.exit_code = stalled ? 1U : 0U}, trouble);
  co_return blame.empty() ? error : Error{Code::store_unavailable, blame, error.executed};
}

Task<Duration> StoreWatch::waited(StackPtr stack, std::string reader, Deadline since) {
  if (!stack || !stack->cache) {
    co_return Duration::zero();
  }
  const cache::Ask request{.reader = std::move(reader), .since = cache::ticks(since)};
  const auto trouble = co_await ask(*stack, request);
  co_return std::chrono::nanoseconds(trouble.waited_ns);
}

Task<bool> StoreWatch::has_stalled(SandboxPtr sandbox, Deadline since) {
  const auto trouble = co_await ask_about(sandbox, since);
  co_return std::chrono::nanoseconds(trouble.late_ns) >= kStall;
}

}  // namespace dsec
