// Makes a sandbox on this node of what the store has of a durable rollout.
#pragma once

#include "node/durable/shipper.h"

namespace dsec {

class Restorer {
 public:
  Restorer(DurableParts parts, Workers& workers, const CreateRequest& request, LastSegment last)
      : parts_(parts),
        workers_(workers),
        request_(request),
        archive_(parts.images.objects(), rollout_name(request.job, request.key)),
        last_(std::move(last)) {}

  // It is stored, and live unless the rollout had ended. A failure leaves nothing on this node.
  Task<Result<SandboxPtr>> restore();

 private:
  Task<Result<>> rebuild();
  Task<Result<>> plan();
  Result<> seal();
  Result<> fetch_log();
  Result<> fetch_layers(const std::vector<ShippedLayer>& layers, int scratch);
  Task<Result<StackPtr>> stack_with(StackPtr image, const std::vector<ShippedLayer>& layers,
                                    int scratch);
  Task<Result<>> revive();
  Result<> add_rows(int64_t serial);

  DurableParts parts_;
  Workers& workers_;
  const CreateRequest& request_;
  Archive archive_;
  LastSegment last_;
  SandboxPtr sandbox_;
  std::string baseline_;
};

}  // namespace dsec
