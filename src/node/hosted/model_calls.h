// A hosted rollout's calls to its job's model. While that is away, they wait and the pair is
// paused.
#pragma once

#include "node/hosted/model_client.h"
#include "node/hosted/rollout.h"
#include "node/jobs.h"
#include "node/steps.h"

namespace dsec {

// These two are stored in wire form.
struct ModelRequest {
  std::string path;  // From the base URL on.
  std::string body;
  DSEC_WIRE(path, body)
};

struct ModelReply {
  uint32_t status = 0;
  std::string policy_version;  // When the call was sent.
  bool is_stream = false;
  std::string body;
  DSEC_WIRE(status, policy_version, is_stream, body)
};

class ModelCalls {
 public:
  // The body with an endpoint's extra fields.
  using Extend = std::function<std::string(const std::string& body, const std::string& extra)>;

  ModelCalls(Steps& steps, Pauses& pauses, Jobs& jobs)
      : steps_(steps), pauses_(pauses), jobs_(jobs) {}

  // It is logged in the agent's sandbox. A stream is given whole, so a call that is cut off can be
  // made again with no sign of it. A retry with no step gets the late answer to its first attempt,
  // if there is one, so that the log has no sample that the program never saw.
  Task<Result<Stepped<ModelReply>>> call(RolloutPtr rollout, const ModelRequest& request,
                                         const Step& step, bool is_retry, const Extend& extend,
                                         const Abandoned& abandoned);

  // Start it just before the answer is sent. The program then wakes to find it, and not a timeout.
  Task<> resume_pair(RolloutPtr rollout);

 private:
  Task<Result<Answer>> persist(RolloutPtr rollout, const ModelRequest& request,
                               const Extend& extend, const Abandoned& pointless);
  Task<Result<std::optional<ModelReply>>> attempt(const std::string& job,
                                                  const ModelRequest& request, const Extend& extend,
                                                  const Abandoned& pointless);
  Task<> pause_pair(RolloutPtr rollout, bool for_long);

  Steps& steps_;
  Pauses& pauses_;
  Jobs& jobs_;
  ModelClient client_;
};

}  // namespace dsec
