// A container as Resources.
#include <poll.h>

#include <algorithm>
#include <ranges>

#include "agent/protocol/startup.h"
#include "backend/container/allotments.h"
#include "backend/container/container.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec::container {
namespace {

constexpr size_t kMostThreadsSeen = 128;
constexpr size_t kMostProcessesSeen = 64;
constexpr int kShieldedOomScore = 50;

std::string_view field_of(std::string_view status, std::string_view name) {
  const size_t at = status.find(cat('\n', name, ":\t"));
  status.remove_prefix(at == std::string::npos ? status.size() : at + name.size() + 3);
  return status.substr(0, status.find('\n'));
}

Result<> await_done(const Fd& agent) {
  constexpr int kPatienceMs = 30'000;
  const std::string done = wire::encode(protocol::Done{});
  std::string answer(done.size(), '\0');
  pollfd watched{agent.get(), POLLIN, 0};
  TEMP_FAILURE_RETRY(poll(&watched, 1, kPatienceMs));
  if (read(agent.get(), answer.data(), answer.size()) != std::ssize(done) || answer != done) {
    return fail(Code::internal, "its agent did not take its cgroups");
  }
  return {};
}

}  // namespace

Reading Container::read(bool count_threads) const {
  const int proc = host_.proc.get();
  Reading reading = host_.cgroups.read(name);
  const std::string times = read_file(proc, cat(pid, "/schedstat")).value_or("");
  reading.agent_cpu = Duration(parse_number<int64_t>(times.substr(0, times.find(' '))).value_or(0));
  reading.cpus = std::max<size_t>(cpus.empty() ? cpus_of(pid).size() : cpus.size(), 1);
  if (count_threads) {
    std::vector<std::vector<uint32_t>> masks;
    for (const pid_t thread : host_.cgroups.threads(name, kMostThreadsSeen)) {
      // Unlike "stat", this takes no lock that an exec holds.
      const std::string status = read_file(proc, cat(thread, "/status")).value_or("");
      const std::string_view state = field_of(status, "State");
      reading.blocked += state.starts_with('D') ? 1 : 0;
      if (state.starts_with('R')) {
        masks.push_back(parse_cpu_list(field_of(status, "Cpus_allowed_list")));
      }
    }
    reading.runnable = count_parallel(std::move(masks));
  }
  return reading;
}

Footprint Container::footprint() const {
  Footprint footprint = host_.cgroups.footprint(name);
  footprint.cpu += std::chrono::microseconds(earlier_cpu_us_);
  if (footprint.private_bytes > 0) {
    const std::vector<pid_t> all = host_.cgroups.processes(name);
    for (const pid_t process : all | std::views::take(kMostProcessesSeen)) {
      const auto mapped = read_counter(host_.proc.get(), cat(process, "/status"), "RssFile:");
      footprint.shared_bytes = std::max(footprint.shared_bytes, mapped.value_or(0) * kKiB);
    }
  }
  return footprint;
}

void Container::shield() const {
  std::ignore = write_setting(host_.proc.get(), cat(pid, "/oom_score_adj"), cat(kShieldedOomScore));
}

void Container::expose(bool exposed) const {
  const std::string score = cat(exposed ? protocol::kSandboxOomScore : kShieldedOomScore);
  for (const pid_t process : host_.cgroups.processes(name)) {
    if (const auto folder = open_process(process)) {
      std::ignore = write_setting(folder->get(), "oom_score_adj", score);
    }
  }
}

uint64_t Container::reclaim(const std::atomic<bool>& cancelled) const {
  // After one reclaim, a second would find few pages.
  if (!can_prefetch_) {
    WorkingSet found = WorkingSet::of(host_.proc.get(), host_.cgroups.processes(name));
    const std::lock_guard lock(mutex_);
    working_set_ = std::move(found);
    can_prefetch_ = !working_set_.empty();
  }
  return host_.cgroups.reclaim(name, cancelled);
}

void Container::prefetch() const {
  std::unique_lock lock(mutex_);
  const WorkingSet wanted = std::exchange(working_set_, {});
  can_prefetch_ = false;
  lock.unlock();
  wanted.prefetch(host_.proc.get());
}

bool Container::doze(const std::atomic<bool>& cancelled) const {
  reclaim(cancelled);
  return !cancelled && host_.cgroups.is_empty(name);
}

bool Container::shed() const {
  const std::lock_guard lock(mutex_);
  if (is_freed_ || !host_.cgroups.is_empty(name)) {
    return false;
  }
  had_hit_limit_ = has_hit_memory_limit();
  earlier_cpu_us_ = cpu_used_us();
  needs_rousing_ = true;
  return host_.cgroups.remove(name).has_value();
}

Result<> Container::rouse(const Limits& limits, Qos qos) const {
  DSEC_TRY(owner, first_id());
  std::unique_lock lock(mutex_);
  if (is_freed_) {
    return fail(Code::sandbox_lost, "the sandbox has ended");
  }
  DSEC_TRY(files, host_.cgroups.create(name, owner));
  DSEC_CHECK(host_.cgroups.set_limits(name, limits, qos));
  lock.unlock();

  std::vector<int> numbers;
  std::ranges::transform(files, std::back_inserter(numbers), &Fd::get);
  DSEC_TRY(agent, connect());
  DSEC_CHECK(send_packet(agent.get(), wire::encode(protocol::Equip{}), numbers));
  DSEC_CHECK(await_done(agent));
  needs_rousing_ = false;
  return {};
}

}  // namespace dsec::container
