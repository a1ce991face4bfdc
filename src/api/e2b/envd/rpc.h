// Requests and answers of the Connect protocol, with JSON as its codec.
#pragma once

#include "api/e2b/envd/envelopes.h"
#include "api/e2b/routes.h"

namespace dsec::api::e2b {

// The user that the request names, or empty for the sandbox's own.
Result<std::string> user_of(const Call& call);

// Zero if the client has set none.
uint64_t timeout_ms_of(const Call& call);

Task<Result<>> read_unary(Call& call, Form form);

// A call in which one side or both send any number of messages.
class RpcStream {
 public:
  explicit RpcStream(Call& call);

  // False at the end of the request.
  Task<Result<bool>> read(Form form);
  // For a request that has exactly one.
  Task<Result<>> read_only(Form form);

  Task<Result<>> send(const json::object& message);
  // Call it when there has been nothing to send. Fails once the client has gone.
  Task<Result<>> keep_alive(const json::object& message);
  // Tells the client the outcome, after `last` if that is a success.
  Task<Result<>> end(Result<> outcome, const json::object* last = nullptr);

 private:
  Task<Result<>> write(std::string bytes);

  Call& call_;
  EnvelopeReader reader_{kLargestBody};
  bool has_begun_ = false;
  Duration ping_period_;
  Deadline sent_at_ = Clock::now();
};

}  // namespace dsec::api::e2b
