#include "trajectory/entry.h"

#include "agent/protocol/messages.h"

namespace dsec::trajectory {

Conclusion conclusion_of(const Error& error, Verdict verdict) {
  return {verdict, wire::encode_fields(protocol::failed(error))};
}

Error error_of(const Conclusion& conclusion) {
  protocol::Failed failure;
  wire::decode_fields(conclusion.bytes, failure);
  return {failure.code, std::move(failure.message), failure.executed};
}

}  // namespace dsec::trajectory
