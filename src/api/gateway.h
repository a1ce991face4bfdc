// All that a hosted rollout's worker can reach: the agent's sandbox, and the job's model.
#pragma once

#include "node/node.h"

namespace dsec::api {

// Serves until what it gives is dropped.
std::shared_ptr<void> open_gateway(Node& node, Fd listener, RolloutPtr rollout);

}  // namespace dsec::api
