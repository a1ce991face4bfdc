#include "backend/container/container_backend.h"

#include <algorithm>
#include <csignal>
#include <deque>
#include <set>

#include "async/event.h"
#include "async/workers.h"
#include "backend/container/factory.h"
#include "backend/container/project_quota.h"
#include "backend/container/tracing.h"
#include "base/log.h"
#include "os/counters.h"
#include "os/file.h"
#include "os/process.h"
#include "os/tree.h"

namespace dsec {
namespace {

using namespace container;

Result<std::unique_ptr<Host>> open_host(const ContainerOptions& options) {
  const std::string live = cat(options.state_directory, "/", kLiveFolder);
  DSEC_CHECK(make_directories(AT_FDCWD, live, 0700));
  DSEC_TRY(live_folder, open_directory(AT_FDCWD, live));
  DSEC_TRY(containers, open_directory(live_folder.get(), ".."));
  DSEC_TRY(proc, open_directory(AT_FDCWD, "/proc"));
  DSEC_TRY(boot_id, read_file(proc.get(), "sys/kernel/random/boot_id"));
  DSEC_TRY(cgroups,
           CgroupTree::open(containers.get(), options.state_directory, options.cgroup_parent));
  const bool has_quotas = enforces_project_quotas(live_folder.get());
  return std::make_unique<Host>(std::move(proc), std::move(live_folder), std::move(cgroups),
                                std::string(trim(boot_id)), has_quotas);
}

// A start mostly waits, for the launcher, the agent or RCU.
unsigned worker_count() { return std::clamp(2 * std::thread::hardware_concurrency(), 4U, 32U); }

class ContainerBackend final : public Containers {
 public:
  ContainerBackend(std::unique_ptr<Host> host, std::unique_ptr<Factory> factory,
                   uint64_t memory_capacity, Fd exhaustion, unsigned warm_pool)
      : host_(std::move(host)),
        factory_(std::move(factory)),
        memory_{memory_capacity, 0},
        exhaustion_(std::move(exhaustion)),
        exhaustions_(host_->cgroups.count_exhaustions(exhaustion_, 0)),
        warm_pool_(warm_pool) {}

  Task<Result<>> attach_layers(const std::vector<LayerFile>& layers) override {
    const auto attach = [&]() -> Result<> {
      for (const LayerFile& layer : layers) {
        DSEC_CHECK(factory_->roots().attach(layer));
      }
      return {};
    };
    co_return co_await mounters_.run(attach);
  }

  Task<Result<KeptLayers>> keep_layers(const std::set<std::string>& names) override {
    const auto keep = [&] { return factory_->roots().keep_only(names); };
    co_return co_await mounters_.run(keep);
  }

  Result<std::vector<Fd>> open_helper_cgroups() const override {
    return host_->cgroups.open_membership(kHelpersCgroup);
  }

  Result<FileWatcher> open_file_watcher() const override { return borrow_file_watcher(*host_); }

  Task<Result<std::shared_ptr<Instance>>> start(const InstanceSpec& spec) override {
    return start_fitted(spec, no_fittings_);
  }

  Task<Result<std::shared_ptr<Instance>>> start_fitted(const InstanceSpec& spec,
                                                       const Fittings& fittings) override {
    const auto* network_of = static_cast<const Container*>(spec.network_of.get());
    const bool is_special =
        fittings.drives_devices || !fittings.family.empty() || network_of != nullptr;
    auto blank = is_special ? std::nullopt : take_blank();
    std::optional<Result<std::shared_ptr<Container>>> started;
    Event done;
    ++starting_;
    starters_.submit([&] {
      auto ready =
          blank ? Result<Blank>(std::move(*blank)) : factory_->make_blank(fittings, network_of);
      started =
          ready ? factory_->activate(std::move(*ready), spec, fittings) : Failure(ready.error());
      post([&] { done.set(); });
      RootBuilder::tidy();
    });
    co_await done.wait();
    --starting_;
    refill_soon();
    co_return *started;
  }

  Task<> destroy(std::shared_ptr<Instance> instance) override {
    const auto& container = static_cast<const Container&>(*instance);
    container.kill();
    const auto free = [&] {
      factory_->free(container);
      return true;
    };
    co_await cleaners_.run(free);
  }

  void park(Instance& instance, bool parked) override {
    factory_->park(static_cast<Container&>(instance), parked);
  }

  std::shared_ptr<Instance> adopt(std::string_view handle) override {
    auto container = Container::from_handle(*host_, handle);
    if (!container || !container->alive()) {
      return nullptr;
    }
    factory_->adopt(*container);
    adopted_.push_back(container);
    return container;
  }

  Result<> free_unadopted() override {
    std::set<pid_t> agents;
    std::set<std::string> names;
    for (const auto& container : std::exchange(adopted_, {})) {
      agents.insert(container->pid);
      names.insert(container->name);
    }
    end_agents_but(agents);

    DSEC_TRY(folders, list_directory(host_->live.get()));
    std::set<std::string> found(folders.begin(), folders.end());
    std::ranges::move(host_->cgroups.names(), std::inserter(found, found.end()));
    for (const std::string& name : found) {
      if (!names.contains(name)) {
        factory_->free(Container(*host_, name, kContainerSlots));
      }
    }
    // This also shows, before any request, that the kernel has what a container needs.
    DSEC_TRY(blank, factory_->make_blank());
    if (warm_pool_ > 0) {
      blanks_.push_back(std::move(blank));
      refill_soon();
    } else {
      factory_->free(*blank.container);
    }
    return {};
  }

  MemoryGauge memory() override {
    if (Clock::now() >= memory_stale_at_) {
      const uint64_t held = std::min(host_->cgroups.memory_held(), memory_.capacity_bytes);
      const auto available = read_counter(host_->proc.get(), "meminfo", "MemAvailable:");
      memory_.free_bytes = std::min(memory_.capacity_bytes - held, available.value_or(0) * kKiB);
      const bool is_ample = memory_.free_bytes > memory_.capacity_bytes / 2;
      memory_.stalled_share = is_ample ? 0 : host_->cgroups.memory_stalled_share();
      memory_stale_at_ = after(is_ample && memory_.free_bytes > 4 * kGiB ? 250ms : 20ms);
    }
    return memory_;
  }

  Exhaustion last_exhaustion() override {
    const uint64_t count = host_->cgroups.count_exhaustions(exhaustion_, exhaustions_);
    if (std::exchange(exhaustions_, count) != count) {
      last_exhaustion_.memory = Clock::now();
    }
    if (host_->cgroups.out_of_processes()) {
      last_exhaustion_.processes = Clock::now();
    }
    return last_exhaustion_;
  }

  unsigned parallelism() const override { return worker_count(); }

 private:
  // The old launcher is among them, and may have been about to make one more.
  void end_agents_but(const std::set<pid_t>& kept) const {
    constexpr int kRounds = 3;
    for (int round = 0; round < kRounds; ++round) {
      auto strays = host_->cgroups.members(kAgentsCgroup);
      std::erase_if(strays, [&](pid_t pid) { return kept.contains(pid); });
      for (const bool wait : {false, true}) {
        for (const pid_t pid : strays) {
          const auto pidfd = open_pidfd(pid);
          if (pidfd && wait) {
            wait_for_exit(pidfd->get(), 10s);
          } else if (pidfd) {
            signal_pidfd(pidfd->get(), SIGKILL);
          }
        }
      }
    }
  }

  std::optional<Blank> take_blank() {
    while (!blanks_.empty()) {
      Blank blank = std::move(blanks_.front());
      blanks_.pop_front();
      if (blank.container->alive()) {
        return blank;
      }
      spawn(destroy(blank.container));
    }
    return std::nullopt;
  }

  void refill_soon() {
    if (!std::exchange(refilling_, true)) {
      spawn(refill());
    }
  }

  // In a burst each start makes its own blank, and the pool waits for the lull.
  Task<> refill() {
    const auto make = [this] { return factory_->make_blank(); };
    while (starting_ == 0 && blanks_.size() < warm_pool_) {
      auto blank = co_await starters_.run(make);
      if (!blank) {
        log_warning("a blank container could not be made: ", blank.error().message);
        break;
      }
      blanks_.push_back(std::move(*blank));
    }
    refilling_ = false;
  }

  std::unique_ptr<Host> host_;
  std::unique_ptr<Factory> factory_;
  const Fittings no_fittings_{};
  MemoryGauge memory_;
  Deadline memory_stale_at_;
  Fd exhaustion_;
  uint64_t exhaustions_;
  Exhaustion last_exhaustion_;
  unsigned warm_pool_;
  unsigned starting_ = 0;
  bool refilling_ = false;
  std::deque<Blank> blanks_;
  std::vector<std::shared_ptr<Container>> adopted_;
  // Last, so that they stop before what they use goes.
  Workers starters_{"dsec-start", worker_count()};
  Workers mounters_{"dsec-mount", 2};
  Workers cleaners_{"dsec-clean", worker_count()};
};

}  // namespace

Result<std::unique_ptr<Containers>> open_container_backend(const ContainerOptions& options) {
  DSEC_TRY(host, open_host(options));
  DSEC_TRY(memory_capacity, host->cgroups.limit_all(options.memory_reserve_bytes));
  DSEC_TRY(exhaustion, host->cgroups.watch_exhaustion());
  if (options.merges_pages && !write_setting(AT_FDCWD, "/sys/kernel/mm/ksm/run", "1")) {
    return fail(Code::unsupported,
                "memory.ksm is set, and KSM cannot be started; use a kernel with ",
                "CONFIG_KSM, with /sys writable");
  }
  DSEC_TRY(agent, AgentBinary::load());
  DSEC_TRY(roots,
           RootBuilder::open(options.state_directory, host->cgroups, agent, options.loop_devices));
  auto factory = std::make_unique<Factory>(*host, std::move(agent), std::move(roots),
                                           options.id_base, options.merges_pages);
  return std::make_unique<ContainerBackend>(std::move(host), std::move(factory), memory_capacity,
                                            std::move(exhaustion), options.warm_pool);
}

Result<> shut_down_containers(const ContainerOptions& options) {
  DSEC_TRY(host, open_host(options));
  host->cgroups.kill_everything();
  DSEC_CHECK(host->cgroups.remove_everything());
  DSEC_TRY(names, list_directory(host->live.get()));
  for (const std::string& name : names) {
    DSEC_CHECK(remove_tree(host->live.get(), name));
  }
  return {};
}

}  // namespace dsec
