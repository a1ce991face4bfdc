// What a kind of sandbox must provide. All work inside goes through the agent protocol, so a
// backend only starts, reaches, measures and ends instances.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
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

// An EROFS file.
struct LayerFile {
  std::string name;  // Files of one name are alike, and are mounted once.
  int folder = -1;
  std::string path;
  uint64_t size_bytes = 0;
};

struct KeptLayers {
  size_t removed = 0;
  std::set<std::string> staying;
};

enum class BackendKind : uint8_t { container, microvm, fullvm };
enum class Firmware : uint8_t { automatic, bios, uefi };

struct MachineOptions {
  bool dax = false;
  Firmware firmware = Firmware::automatic;
  bool no_agent = false;
};

// What Machine::save wrote.
struct SavedMachine {
  int folder = -1;
  std::string path;
};

class Instance;

struct InstanceSpec {
  std::vector<std::string> layers;   // The names of attached ones, the lowest first.
  std::vector<std::string> changes;  // Likewise. They go above all that the backend adds.
  std::vector<std::string> env;
  std::string workdir;
  std::string user;
  Limits limits;
  Qos qos = Qos::latency;
  bool shielded = false;  // When the node is out of memory, the kernel kills others first.
  std::shared_ptr<const Instance> network_of;  // A container whose network this one shares.
  // The rest are for VMs.
  BackendKind kind = BackendKind::container;
  MachineOptions machine;
  std::vector<LayerFile> files;  // Of `layers`: the topmost first, and none twice.
  SavedMachine saved;            // If there is one, the VM is a copy of it.
  // Fails if the store has failed that reader since then. It also keeps the layers in place.
  std::function<Task<Result<>>(std::string reader, Deadline since)> check_reads;
};

// The files of a sandbox that is standing still.
struct FrozenFiles {
  Fd changes;  // An overlay's upper folder.
  Fd root;
  uint32_t first_id = 0;  // The host's id for the sandbox's root.
};

class Machine;
class Resources;
struct Traces;

// One running sandbox. Dropping it ends nothing. A container holds no descriptor and no thread.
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

  // What the cache calls the sandbox when one of its reads fails.
  virtual std::string reader_name() const = 0;

  // Any but the agent.
  virtual bool has_processes() const = 0;

  // These seven block, and any thread may call them.
  //
  // Stops every process but the agent. If that takes longer than `patience`, it gives no_capacity,
  // and the rest stop when they can.
  virtual Result<> freeze(Duration patience) const = 0;
  virtual void thaw() const = 0;
  virtual Result<FrozenFiles> open_files() const = 0;
  // Takes from a frozen one all the memory that the kernel can. Gives how many bytes.
  virtual uint64_t reclaim(const std::atomic<bool>& cancelled) const = 0;
  // A non-blocking TCP listener on the sandbox's own loopback.
  virtual Result<Fd> listen_inside(uint16_t port) const = 0;
  // A new non-blocking TCP socket of the sandbox's own network.
  virtual Result<Fd> socket_inside(int family) const = 0;
  // That network's namespace.
  virtual Result<Fd> open_network() const = 0;

  // Kills every process but the agent.
  virtual void kill_work() const = 0;

  // Any thread may call these two. The second blocks, and gives nothing if the disk limit needs
  // no watching.
  virtual uint64_t cpu_used_us() const = 0;
  virtual std::optional<uint64_t> measure_disk() const = 0;

  // For the audit, of a container alone. They block, and any thread may call them. The first gives
  // the overlay's upper folder, even if the agent has ended.
  virtual Result<Fd> open_upper() const { return fail(Code::unsupported, "it is no container"); }
  virtual void read_traces(Traces&) const {}

  // Of a VM, those of its present process, if it has one.
  virtual std::shared_ptr<const Resources> resources() const = 0;

  // Null unless it is a VM. Then that takes the place of freeze(), thaw() and open_files().
  virtual Machine* machine() { return nullptr; }
};

struct MemoryGauge {
  uint64_t capacity_bytes = 0;  // For all sandboxes together.
  uint64_t free_bytes = 0;      // Of that, what could be had now.
  double stalled_share = 0;     // Of the last seconds, in which all their work waited for memory.
};

// When all sandboxes together last ran out of each.
struct Exhaustion {
  Deadline memory = Deadline::min();
  Deadline processes = Deadline::min();
};

// An inotify instance that outlives the server.
struct FileWatcher {
  Fd inotify;
  std::string identity;  // Its watches' numbers mean nothing to one with another.
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Makes layers ready for any number of instances. Those that are attached stay as they are.
  virtual Task<Result<>> attach_layers(const std::vector<LayerFile>& layers) = 0;

  // Lets go of all others, an earlier server's too. Instances that have them are not touched.
  virtual Task<Result<KeptLayers>> keep_layers(const std::set<std::string>& names) = 0;

  // Where a process goes that must outlive the server, and end with its sandboxes.
  virtual Result<std::vector<Fd>> open_helper_cgroups() const = 0;

  virtual Result<FileWatcher> open_file_watcher() const = 0;

  // Does what takes long and many starts share. At the deadline that goes on, and the error is
  // image_importing.
  virtual Task<Result<>> prepare(const InstanceSpec&, Deadline) { co_return ok(); }

  // Gives an instance that takes commands. A failure leaves nothing behind.
  virtual Task<Result<std::shared_ptr<Instance>>> start(const InstanceSpec& spec) = 0;

  // Kills it before the first suspension, and returns when all that it held is free.
  virtual Task<> destroy(std::shared_ptr<Instance> instance) = 0;

  // While it is parked, its CPUs count as free for others.
  virtual void park(Instance& instance, bool parked) = 0;

  // At start-up, and blocking: adopt() each stored handle, then free_unadopted() once.
  // adopt() gives null if the instance is gone, and leaves a frozen one frozen.
  virtual std::shared_ptr<Instance> adopt(std::string_view handle) = 0;
  virtual Result<> free_unadopted() = 0;

  virtual MemoryGauge memory() = 0;

  // Looks again. An event is dated by the first call after it, so call it often.
  virtual Exhaustion last_exhaustion() = 0;

  // How many starts are worth running at once.
  virtual unsigned parallelism() const = 0;
};

}  // namespace dsec
