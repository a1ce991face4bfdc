#include "node/store_watch.h"

#include <csignal>

#include "base/log.h"

namespace dsec {
namespace {

// No working store keeps one read waiting this long.
constexpr Duration kStall = 2s;

Failure unavailable(std::string_view why, Executed executed) {
  return Failure(Error{Code::store_unavailable, std::string(why), executed});
}

std::string failed_read(const cache::Trouble& trouble) {
  return "a read of the image failed: " + trouble.failure;
}

}  // namespace

// Every cold start waits a little, and most tests fail at first, so waiting alone proves nothing.
std::string store_blame(const Ending& ending, const cache::Trouble& trouble) {
  if (!trouble.failure.empty()) {
    return failed_read(trouble);
  }
  const Duration waited = std::chrono::nanoseconds(trouble.waited_ns);
  const bool stalled = std::chrono::nanoseconds(trouble.longest_ns) >= kStall;
  // What timeout(1) gives, and what it and its like kill with.
  constexpr unsigned kTimeoutExit = 124;
  const bool out_of_time = ending.timed_out || ending.exit_code == kTimeoutExit ||
                           ending.exit_code == 128 + SIGTERM || ending.exit_code == 128 + SIGKILL;
  const Duration too_long =
      std::max<Duration>(std::clamp<Duration>(ending.wall / 2, 100ms, 1s), ending.wall / 10);
  if ((ending.exit_code != 0 && stalled) || (out_of_time && waited >= too_long)) {
    return cat("it failed after reads of the image had waited ", waited / 1ms, " ms for the store");
  }
  return {};
}

Task<cache::Trouble> StoreWatch::ask(const Stack& stack, cache::Ask request,
                                     Deadline failures_since, bool waits) {
  const auto cache = stack.cache;
  if (!cache) {
    co_return cache::Trouble();
  }
  if (stack.is_broken()) {
    co_return cache::Trouble{"the node's cache process has ended"};
  }
  const cache::Pulse& pulse = cache->pulse();
  if (pulse.last_failure <= cache::ticks(failures_since) &&
      (!waits || pulse.last_wait <= request.since)) {
    co_return cache::Trouble();
  }
  for (const Layer& layer : stack.image.layers) {
    request.layers.push_back(cache::id_of(layer.digest));
  }
  const auto call = [&] { return cache->ask(request); };
  auto trouble = co_await askers_.run(call);
  co_return trouble ? std::move(*trouble) : cache::Trouble{trouble.error().message};
}

Task<cache::Trouble> StoreWatch::ask_about(SandboxPtr sandbox, Deadline began, bool waits) {
  const StackPtr stack = sandbox->stack;
  if (!stack || !stack->cache) {
    co_return cache::Trouble();
  }
  const cache::Ask request{.reader = sandbox->instance->reader_name(),
                           .since = cache::ticks(began)};
  co_return co_await ask(*stack, request, began, waits);
}

Task<Result<>> StoreWatch::check(SandboxPtr sandbox, Deadline began, Ending ending) {
  const StackPtr stack = sandbox->stack;
  if (!stack || !stack->cache) {
    co_return ok();
  }
  const cache::Ask request{{}, sandbox->instance->reader_name(), cache::ticks(began), true};
  const Deadline unasked = std::min(began, std::exchange(sandbox->store_asked_at, Clock::now()));
  const auto trouble = co_await ask(*stack, request, unasked, ending.exit_code != 0);
  const std::string blame = store_blame(ending, trouble);
  if (blame.empty()) {
    co_return ok();
  }
  log_warning("a result in sandbox ", sandbox->record.id, " is void: ", blame);
  co_return unavailable("the command ran, and its result is void: " + blame, Executed::yes);
}

Task<Result<>> StoreWatch::check_read(SandboxPtr sandbox, Deadline began) {
  const auto trouble = co_await ask_about(sandbox, began, false);
  co_return trouble.failure.empty() ? ok() : unavailable(failed_read(trouble), Executed::no);
}

Task<Result<>> StoreWatch::check_start(const Stack& stack, Deadline began) {
  const cache::Ask request{.since = cache::ticks(began)};
  const auto trouble = co_await ask(stack, request, began, false);
  co_return trouble.failure.empty() ? ok() : unavailable(failed_read(trouble), Executed::no);
}

Task<Error> StoreWatch::explain(SandboxPtr sandbox, Deadline began, Error error) {
  const bool cut_off = error.code == Code::transfer_interrupted;
  const auto trouble = co_await ask_about(sandbox, began, cut_off);
  const std::string blame = store_blame({.exit_code = cut_off ? 1U : 0U}, trouble);
  co_return blame.empty() ? error : Error{Code::store_unavailable, blame, error.executed};
}

Task<bool> StoreWatch::has_stalled(SandboxPtr sandbox, Deadline since) {
  const auto trouble = co_await ask_about(sandbox, since, true);
  co_return std::chrono::nanoseconds(trouble.waited_ns) >= kStall;
}

}  // namespace dsec
