#include "node/load/census.h"

#include <algorithm>
#include <ranges>

namespace dsec {

Task<Census::Count> Census::take() {
  if (const auto other = counting_) {
    co_await other->wait();
  } else if (Clock::now() - counted_at_ > 1s) {
    counting_ = std::make_shared<Event>();
    // A rate needs an earlier count that is not too old.
    if (Clock::now() - counted_at_ > 15s) {
      co_await count();
      co_await sleep_for(300ms);
    }
    co_await count();
    std::exchange(counting_, nullptr)->set();
  }
  co_return latest_;
}

Task<> Census::count() {
  std::vector<SandboxUse> all;
  std::vector<std::shared_ptr<const Resources>> sources;
  const auto add = [&](const SandboxPtr& sandbox) {
    const Record& record = sandbox->record;
    if (sandbox->live()) {
      all.push_back({record.id, record.job, record.key, record.state, record.description.qos,
                     sandbox->commands});
      sources.push_back(sandbox->instance->resources());
    }
  };
  std::ranges::for_each(sandboxes_.live() | std::views::values, add);
  std::ranges::for_each(sandboxes_.verifiers() | std::views::values, add);

  const Deadline now = Clock::now();
  const auto read = [&, earlier = latest_, interval = now - counted_at_] {
    std::unordered_map<std::string_view, Duration> used;
    for (const SandboxUse& use : *earlier) {
      used[use.id] = use.footprint.cpu;
    }
    for (size_t index = 0; index < all.size(); ++index) {
      SandboxUse& use = all[index];
      use.footprint = sources[index] ? sources[index]->footprint() : Footprint();
      use.cores = std::max(1.0 * (use.footprint.cpu - used[use.id]) / interval, 0.0);
    }
    return true;
  };
  co_await workers_.run(read);
  latest_ = std::make_shared<const std::vector<SandboxUse>>(std::move(all));
  counted_at_ = now;
}

Task<Footprint> Census::footprint_of(SandboxPtr sandbox) {
  const auto resources = sandbox->instance ? sandbox->instance->resources() : nullptr;
  const auto read = [&] { return resources ? resources->footprint() : Footprint(); };
  co_return co_await workers_.run(read);
}

}  // namespace dsec
