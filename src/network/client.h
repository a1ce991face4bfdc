// The server's side of the gateway process.
#pragma once

#include "async/workers.h"
#include "network/envelopes.h"

namespace dsec::network {

class GatewayClient {
 public:
  using OpenCgroups = std::function<Result<std::vector<Fd>>()>;

  GatewayClient(int folder, OpenCgroups open_cgroups)
      : folder_(folder), open_cgroups_(std::move(open_cgroups)) {}

  // Whether an earlier server has left one.
  bool is_running() const { return connect().has_value(); }

  // Starts the process unless there is one, and configures it. One call at a time.
  Task<Result<>> open(const Configure& settings, Workers& workers);
  bool is_open() const;
  Task<> until_gone();
  const std::string& authority() const { return authority_; }

  // Its errors are network_unavailable. A gateway that does not answer is killed.
  template <class Answer, class Request>
  Task<Result<Answer>> call(const Request& request, int carried = -1) {
    const std::string frame = wire::encode(request);
    DSEC_CO_TRY(envelope, co_await exchange(frame, carried));
    co_return protocol::decode_answer<Answer>(envelope.frame).map_error(unavailable);
  }

 private:
  static Error unavailable(const Error& error);

  Result<Fd> connect() const;
  Result<> start_process(const Configure& settings) const;
  Task<Result<protocol::Envelope>> exchange(const std::string& frame, int carried);

  int folder_;
  OpenCgroups open_cgroups_;
  std::shared_ptr<Stream> process_;  // Its pidfd.
  std::string authority_;
};

}  // namespace dsec::network
