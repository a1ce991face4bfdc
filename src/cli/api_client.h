// Calls to a server's /v1 routes, which ride out a lost connection or a restart of the server.
#pragma once

#include <atomic>
#include <memory>

#include "cli/credentials.h"
#include "cli/json_fields.h"
#include "http/client.h"

namespace dsec::cli {

// It may be sent more than once, so it must be harmless to repeat, carry a key or a step, or not
// be `repeatable`.
struct Call {
  std::string method;
  std::vector<std::string> path;  // Below /v1.
  http::Fields query;
  std::optional<json::object> json;
  std::string bytes;
  // A streamed body is never sent twice.
  std::function<Result<>(const http::BodySink&)> write_body;
  Duration patience = 90s;
  Duration retry_for = 30s;
  http::Fields headers;
  Duration node_wait = 60s;  // Longer than a cluster takes to give a node up.
  bool repeatable = true;
};

// One connection, for one thread.
class Api {
 public:
  // It acts in the project that DSEC_PROJECT names, if any.
  static Result<Api> connect(Credentials credentials);

  // For every later call.
  void add_header(std::string name, std::string value) {
    headers_.emplace_back(std::move(name), std::move(value));
  }

  // Another connection to the same server, whose waits fail once `interrupt` is readable.
  Api another(int interrupt) const;
  int interrupt() const { return interrupt_; }

  // The whole answer; an empty object if it has no body. The server's error is returned as such.
  Result<json::object> call(const Call& call);

  // Starts an answer that is then read in pieces, or as JSON Lines.
  Result<> open(const Call& call);
  // All of it, as `call` gives it.
  Result<json::object> read_answer();
  // Empty at the end.
  Result<std::string_view> read_some() { return client_->read_some(); }
  // The end of the answer is an error: every stream has a last event that says so.
  Result<json::object> read_event();
  // In place of reading the answer, for a call with an Upgrade header.
  Result<http::Tunnel> take_tunnel() { return client_->take_tunnel(); }
  void hang_up() { client_.reset(); }

 private:
  Api() = default;

  Result<http::Request> make_request(const Call& call) const;
  void pass_to_next_url();
  Result<unsigned> send_to_any(const http::Request& request);
  Result<unsigned> send_with_retries(const Call& call);
  Error read_error(unsigned status);

  Credentials credentials_;
  http::Fields headers_;
  size_t current_url_ = 0;
  int interrupt_ = -1;
  // A server that has answered may be restarting. One that never has is not waited for.
  std::shared_ptr<std::atomic<bool>> worth_waiting_ = std::make_shared<std::atomic<bool>>(false);
  std::optional<http::Client> client_;
  std::string lines_;
  size_t lines_read_ = 0;
};

// Goes on past a refusal, as `rm` does. The error has a line for each.
using AnswerSink = std::function<Result<>(const json::object&)>;
Result<> call_each(Api& api, const std::vector<Call>& calls, const AnswerSink& report = {});

// Whether the connection failed, as opposed to the server refusing.
bool is_connection_failure(const Error& error);

// A step or key that no other request has.
std::string unique_name();

}  // namespace dsec::cli
