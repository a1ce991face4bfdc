// One machine's sandboxes, and everything that serves them.
#pragma once

#include "node/commands.h"
#include "node/transfers.h"

namespace dsec {

// For creates that leave them out.
struct Defaults {
  int64_t memory_limit_mb = 2048;
  double cpu_cores_limit = 2;
  int64_t disk_limit_mb = 10240;
  int64_t pids_limit = 1024;
  double ttl_running_stop = 3600;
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
constexpr Range kTtlRange{0, 366 * 86400};

struct NodeOptions {
  std::string state_directory;
  std::string name;
  Defaults defaults;
  AdmissionPolicy admission;
  HistoryPolicy history;
  RegistryPolicy registries;
};

class Node {
 public:
  // Adopts what the last server left, and starts the node's background tasks.
  static Result<std::unique_ptr<Node>> open(const NodeOptions& options, Backend& backend);

  // With no server running: records that every sandbox is being shut down. Gives how many.
  static Result<size_t> record_shutdown(const std::string& state_directory);

  // Before an orderly exit.
  Task<> drain(Deadline deadline) { return steps_.drain(deadline); }

  const NodeOptions& options() const { return options_; }
  Images& images() { return images_; }
  Sandboxes& sandboxes() { return sandboxes_; }
  Commands& commands() { return commands_; }
  Transfers& transfers() { return transfers_; }

 private:
  Node(NodeOptions options, Backend& backend, std::unique_ptr<StateStore> store,
       std::unique_ptr<ImageStore> image_store);

  NodeOptions options_;
  std::unique_ptr<StateStore> store_;
  DiskGauge gauge_{store_->directory()};
  Admission admission_;
  Images images_;
  Sandboxes sandboxes_;
  Agents agents_{sandboxes_};
  Steps steps_{*store_};
  DiskGuard disk_{gauge_, sandboxes_, agents_, options_.admission.disk_reserve_bytes};
  Commands commands_;
  Transfers transfers_{agents_, steps_, disk_, *store_};
};

}  // namespace dsec
