// One machine's sandboxes, and everything that serves them.
#pragma once

#include "network/policy.h"
#include "node/devices.h"
#include "node/forks.h"
#include "node/hosted/hosting.h"
#include "node/hosted/model_calls.h"
#include "node/key_index.h"
#include "node/snapshots.h"
#include "node/trajectories.h"

namespace dsec {

class Audits;
class Containers;
struct DurableParts;
class Expiry;
class Findings;
class FnCalls;
struct LoadControl;
class RuleChanges;
class Ports;
struct FnCallPolicy;
class Verifiers;

// For creates that leave them out.
struct Defaults {
  int64_t memory_limit_mb = 2048;
  double cpu_cores_limit = 2;
  int64_t disk_limit_mb = 10240;
  int64_t pids_limit = 1024;
  double ttl_running_stop = 3600;
  double ttl_paused_stop = 86400;
  double network_mbps = 0;
  int64_t network_connections_per_s = 200;
};

struct Range {
  double least;
  double most;
};

// What a create, or a configured default, may ask for.
constexpr Range kMemoryRange{16, 16 * 1024 * 1024};
constexpr Range kCpuRange{0.01, 1024};
constexpr Range kDiskRange{1, 64 * 1024 * 1024};
constexpr Range kPidsRange{4, 1'000'000};
constexpr Range kBandwidthRange{0, 1e6};
constexpr Range kConnectionRateRange{1, 100'000};
constexpr Range kTtlRange{0, 366 * 86400};

// Of connections to sandboxes' ports.
struct PortPolicy {
  unsigned max_connections = 2048;
  unsigned max_per_sandbox = 256;
  double idle_s = 3600;
};

struct NodeOptions {
  std::string state_directory;
  std::string name;
  std::string url;  // Where others reach it.
  bool is_in_cluster = false;
  std::string api_key;  // To keep out of logs.
  Defaults defaults;
  AdmissionPolicy admission;
  LoadPolicy load;
  HistoryPolicy history;
  RegistryPolicy registries;
  std::optional<StoreAddress> store;
  cache::Policy cache;
  PortPolicy ports;
  MountPolicy mounts;
  network::NetworkPolicy network;
  uint16_t api_port = 0;
};

struct CollectRequest {
  bool dry_run = false;
  bool empty_cache = false;
  std::string forget_node;
};

struct Freed {
  image::Collected store;
  uint64_t unmounted_layers = 0;
  uint64_t cache_bytes = 0;
};

class Node {
 public:
  // Adopts what the last server left, and starts the node's background tasks.
  static Result<std::unique_ptr<Node>> open(const NodeOptions& options, Backend& backend,
                                            auth::Directory& directory);

  // With no server running: records that every sandbox is being shut down. Gives how many.
  static Result<size_t> record_shutdown(const std::string& state_directory);

  // Once, before any request.
  void offer_fncalls(Containers& containers, const FnCallPolicy& policy);

  // Before an orderly exit.
  Task<> drain(Deadline deadline);

  // Frees the mounts and cached layers that no sandbox has, then what nobody needs in the store.
  Result<std::shared_ptr<Job<Freed>>> start_collection(CollectRequest request);

  const NodeOptions& options() const { return options_; }
  auth::Directory& directory() { return directory_; }
  auth::Quotas& quotas() { return quotas_; }
  Accounts& accounts() { return accounts_; }
  KeyIndex& keys() { return keys_; }
  DurableParts durable_parts();
  Images& images() { return images_; }
  Stacks& stacks() { return stacks_; }
  Snapshots& snapshots() { return snapshots_; }
  Sandboxes& sandboxes() { return sandboxes_; }
  Commands& commands() { return commands_; }
  Transfers& transfers() { return transfers_; }
  Steps& steps() { return steps_; }
  Trajectories& trajectories() { return trajectories_; }
  Pauses& pauses() { return pauses_; }
  Expiry& expiry() { return *expiry_; }
  Devices& devices() { return devices_; }
  Ports& ports() { return *ports_; }
  Forks& forks() { return forks_; }
  Verifiers& verifiers() { return *verifiers_; }
  Jobs& jobs() { return jobs_; }
  Hosting& hosting() { return hosting_; }
  ModelCalls& model_calls() { return model_calls_; }
  Findings& findings() { return *findings_; }
  Audits& audits() { return *audits_; }
  Networks& networks() { return *networks_; }
  RuleChanges& rule_changes() { return *rule_changes_; }
  const Admission& admission() const { return admission_; }
  LoadControl& load() { return *load_; }
  FnCalls& fncalls() { return *fncalls_; }

 private:
  Task<> collect(std::shared_ptr<Job<Freed>> job, CollectRequest request);
  Task<Result<Freed>> free_unused(std::shared_ptr<Job<Freed>> job, const CollectRequest& request);

  Node(NodeOptions options, Backend& backend, auth::Directory& directory,
       std::unique_ptr<StateStore> store, std::unique_ptr<Journal> journal,
       std::unique_ptr<ImageStore> image_store, std::shared_ptr<Networks> networks);

  NodeOptions options_;
  bool collecting_ = false;
  Workers collector_{"dsec-gc", 1};
  std::unique_ptr<StateStore> store_;
  std::unique_ptr<Journal> journal_;
  auth::Directory& directory_;
  auth::Quotas quotas_{directory_, options_.name};
  Accounts accounts_{*store_, quotas_};
  KeyIndex keys_{*store_};
  DiskGauge gauge_{store_->directory()};
  Admission admission_;
  std::unique_ptr<ImageStore> image_store_;
  Images images_;
  Stacks stacks_;
  std::shared_ptr<Networks> networks_;
  Sandboxes sandboxes_;
  Agents agents_{sandboxes_, stacks_.watch()};
  Pauses pauses_;
  Steps steps_{*store_, *journal_,
               [this](SandboxPtr sandbox) { return pauses_.wake(std::move(sandbox)); }};
  DiskGuard disk_{gauge_, sandboxes_, agents_, options_.admission.disk_reserve_bytes};
  std::shared_ptr<Expiry> expiry_;
  std::shared_ptr<LoadControl> load_;
  Commands commands_;
  Packer packer_{*image_store_, stacks_, pauses_, options_.admission.disk_reserve_bytes};
  Snapshots snapshots_{*image_store_, packer_, steps_};
  Transfers transfers_{agents_, steps_, disk_, *journal_};
  Devices devices_{steps_, pauses_};
  std::shared_ptr<Ports> ports_;
  Trajectories trajectories_{*store_, *journal_};
  Forks forks_{*store_, *journal_, sandboxes_, stacks_, packer_, steps_};
  Jobs jobs_{*store_, sandboxes_, pauses_};
  std::shared_ptr<Verifiers> verifiers_;
  Hosting hosting_{{*store_, images_, sandboxes_, pauses_, commands_, transfers_, jobs_, admission_,
                    *verifiers_},
                   options_.admission,
                   options_.api_key};
  ModelCalls model_calls_{steps_, pauses_, jobs_};
  std::shared_ptr<Findings> findings_;
  std::shared_ptr<Audits> audits_;
  std::shared_ptr<RuleChanges> rule_changes_;
  std::shared_ptr<FnCalls> fncalls_;
};

}  // namespace dsec
