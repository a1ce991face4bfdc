// What a kind of sandbox must provide. All work inside goes through the agent protocol, so a
// backend only starts, reaches, measures and ends instances.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "async/task.h"
#include "os/fd.h"

namespace dsec {

struct Limits {
  uint64_t memory_bytes = 0;
  double cpu_cores = 0;
  uint64_t disk_bytes = 0;
  uint32_t pids = 0;
};

enum class Qos : uint8_t { latency, batch };

struct LayerFile {
  std::string digest;
  std::string path;  // An EROFS file, relative to the state directory.
  uint64_t size_bytes = 0;
};

struct InstanceSpec {
  std::vector<LayerFile> layers;  // The lowest first.
  std::vector<std::string> env;
  std::string workdir;
  std::string user;
  Limits limits;
  Qos qos = Qos::latency;
};

// One running sandbox. It holds no descriptor and no thread, and dropping it ends nothing.
class Instance {
 public:
  virtual ~Instance() = default;

  // What the next server gives to Backend::adopt.
  virtual std::string handle() const = 0;

  // A new non-blocking stream to the agent.
  virtual Result<Fd> connect() const = 0;
  virtual bool alive() const = 0;

  // Whether the sandbox's own memory limit, and not the node's, has ever been hit.
  virtual bool has_hit_memory_limit() const = 0;

  // Kills every process but the agent.
  virtual void kill_work() const = 0;

  // Any thread may call these two. The second blocks, and gives nothing if the disk limit needs
  // no watching.
  virtual uint64_t cpu_used_us() const = 0;
  virtual std::optional<uint64_t> measure_disk() const = 0;
};

struct MemoryGauge {
  uint64_t capacity_bytes = 0;  // For all sandboxes together.
  uint64_t free_bytes = 0;      // Of that, what could be had now.
};

// When all sandboxes together last ran out of each.
struct Exhaustion {
  Deadline memory = Deadline::min();
  Deadline processes = Deadline::min();
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Gives an instance that takes commands. A failure leaves nothing behind.
  virtual Task<Result<std::shared_ptr<Instance>>> start(const InstanceSpec& spec) = 0;

  // Kills it before the first suspension, and returns when all that it held is free.
  virtual Task<> destroy(std::shared_ptr<Instance> instance) = 0;

  // At start-up, and blocking: adopt() each stored handle, then free_unadopted() once.
  // adopt() gives null if the instance is gone.
  virtual std::shared_ptr<Instance> adopt(std::string_view handle) = 0;
  virtual Result<> free_unadopted() = 0;

  virtual MemoryGauge memory() = 0;

  // Looks again. An event is dated by the first call after it, so call it often.
  virtual Exhaustion last_exhaustion() = 0;

  // How many starts are worth running at once.
  virtual unsigned parallelism() const = 0;
};

}  // namespace dsec
