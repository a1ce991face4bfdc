// Short stateless calls: compiled once if need be, and run once for each input.
#pragma once

#include "network/messages.h"
#include "node/fncall/pools.h"
#include "node/fncall/turns.h"

namespace dsec {

class Images;
class Meters;
class Stacks;
class Uplinks;

enum class GpuUse : uint8_t { none, shared, exclusive };

struct FnCallRequest {
  std::vector<std::string> images;  // The image, then its layers.
  std::string language;
  std::string code;
  std::vector<protocol::File> files;
  std::vector<std::string> env;
  std::vector<std::string> inputs;
  bool is_batch = false;
  uint64_t timeout_ms = 0;
  bool fair = true;
  uint64_t memory_bytes = 0;
  uint64_t max_output_bytes = 0;
  Duration wait{};
  GpuUse gpu = GpuUse::none;
  std::string gpu_device;  // Empty: any.
  network::Wishes network;
  std::string project;
};

struct CallResult {
  protocol::Finished finished;
  uint64_t peak_memory_bytes = 0;
  Duration queued{};
  std::string gpu_device;
};

struct FnCallResults {
  std::optional<CallResult> compilation;
  std::vector<CallResult> runs;  // None if the compilation failed.
};

class FnCalls {
 public:
  FnCalls(FnCallPolicy policy, Containers& containers, Images& images, Stacks& stacks,
          Admission& admission, Uplinks& uplinks, Meters& meters);

  Task<Result<FnCallResults>> run(FnCallRequest request, const Abandoned& abandoned);

  const FnCallPolicy& policy() const { return policy_; }
  size_t gpus() const { return inventory_.gpus.size(); }
  unsigned requests() const { return requests_; }
  Pools& pools() { return pools_; }

 private:
  // A request that has been accepted.
  struct Order {
    FnCallRequest& request;
    const Abandoned& abandoned;
    const Language& language;
    std::optional<Wish> gpu;
    StackPtr stack;
    std::string python;   // If its calls can be warm.
    protocol::Call call;  // The files for all steps, and the rest for the present one.
    std::optional<network::Grant> grant;  // For its runs. A compiler has no network.
    Deadline ready_since;
    Deadline deadline;  // For waiting.
  };

  Result<std::optional<Wish>> wish_for_gpu(const FnCallRequest& request) const;
  Task<Result<>> plan_network(Order& order);
  Task<Result<protocol::Called>> call_timed(const Order& order, protocol::Call& call,
                                            CallWorker& worker);
  Task<Result<protocol::Called>> call_connected(Order& order, CallWorker& worker);
  Task<Result<FnCallResults>> carry_out(Order& order);
  Task<Result<CallResult>> compile(Order& order, const std::vector<std::string>& command);
  Task<Result<std::vector<CallResult>>> run_inputs(Order& order);
  Task<Result<CallResult>> call_once(Order& order, WorkerKind kind, std::optional<Wish> gpu,
                                     std::string input);
  Task<Result<>> vouch_for(CallWorker& worker, const protocol::Finished& finished, Deadline began);

  FnCallPolicy policy_;
  Containers& containers_;
  Images& images_;
  Stacks& stacks_;
  Uplinks& uplinks_;
  Meters& meters_;
  fncall::Inventory inventory_;
  Pools pools_;
  Turns cpus_;
  Turns gpus_;
  // A request of several steps holds artefacts and results between them, so few are under way at
  // once. Each sort has its own line, so that none waits behind a slower one.
  Turns compiled_calls_;
  Turns batches_;
  Turns gpu_requests_;
  unsigned requests_ = 0;
  uint64_t request_bytes_ = 0;
};

}  // namespace dsec
