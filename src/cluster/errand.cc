#include "cluster/errand.h"

#include "base/crypto.h"
#include "node/key_index.h"

namespace dsec::cluster {

Order order_for(const Description& description, const std::string& job, const std::string& key,
                Duration wait) {
  const Shape& shape = description.shape;
  Demand demand{.needs_vm = shape.kind != BackendKind::container,
                .labels = description.node_labels,
                .request_bytes = shape.memory_request_mb * kMiB,
                .images = {hash64(shape.image)}};
  std::ranges::transform(shape.layers, std::back_inserter(demand.images), hash64);
  return {std::move(demand),
          job,
          key,
          key_hash(job, key, description.network.private_network),
          description.durable,
          static_cast<uint64_t>(wait / 1ms)};
}

}  // namespace dsec::cluster
