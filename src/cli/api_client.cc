#include "cli/api_client.h"

#include <algorithm>

#include "base/crypto.h"
#include "cli/display.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

constexpr size_t kLongestAnswer = 256 * kMiB;
constexpr size_t kLongestEvent = 16 * kMiB;

bool may_send_twice(const Call& call) { return call.repeatable && !call.write_body; }

// Then the server's words say more than our advice would.
bool tells_of_ended_key(const Error& error) {
  return error.message.find("expired") != std::string::npos ||
         error.message.find("revoked") != std::string::npos;
}

}  // namespace

bool is_connection_failure(const Error& error) {
  return error.os_error != 0 && !was_interrupted(error);
}

Result<> call_each(Api& api, const std::vector<Call>& calls, const AnswerSink& report) {
  std::string failures;
  for (const Call& call : calls) {
    if (const auto answer = api.call(call); !answer) {
      failures += answer.error().message + '\n';
      if (is_connection_failure(answer.error()) || answer.error().code == Code::unauthenticated) {
        break;
      }
    } else if (report) {
      DSEC_CHECK(report(*answer));
    }
  }
  return failures.empty() ? ok() : fail(Code::invalid_request, failures);
}

std::string unique_name() { return "cli-" + random_hex(12); }

Result<Api> Api::connect(Credentials credentials) {
  for (const std::string& url : credentials.urls) {
    DSEC_CHECK(http::Client::for_url(url));
  }
  Api api;
  api.credentials_ = std::move(credentials);
  if (const std::string project = environment_value("DSEC_PROJECT"); !project.empty()) {
    api.add_header("Dsec-Project", project);
  }
  return api;
}

Api Api::another(int interrupt) const {
  Api api;
  api.credentials_ = credentials_;
  api.headers_ = headers_;
  api.current_url_ = current_url_;
  api.interrupt_ = interrupt;
  api.worth_waiting_ = worth_waiting_;
  return api;
}

Result<http::Request> Api::make_request(const Call& call) const {
  if (std::ranges::find(call.path, "") != call.path.end()) {
    return fail(Code::invalid_request, "the sandbox's id or job's name is empty; see \"dsec ps\"");
  }
  http::Request request{.method = call.method,
                        .target = {{"v1"}, call.query},
                        .headers = {{"Authorization", "Bearer " + credentials_.api_key}},
                        .body = call.bytes,
                        .write_body = call.write_body,
                        .patience = call.patience};
  request.target.segments.insert(request.target.segments.end(), call.path.begin(), call.path.end());
  request.headers.insert(request.headers.end(), headers_.begin(), headers_.end());
  request.headers.insert(request.headers.end(), call.headers.begin(), call.headers.end());
  if (call.json) {
    request.headers.emplace_back("Content-Type", "application/json");
    request.body = to_text(*call.json);
    if (!is_utf8(request.body)) {
      return fail(Code::invalid_request,
                  "an argument is not UTF-8; pass such bytes on standard input or in a file");
    }
  }
  return request;
}

void Api::pass_to_next_url() {
  client_.reset();
  current_url_ = (current_url_ + 1) % credentials_.urls.size();
}

// Tries each URL at most once, starting with the one that worked last.
Result<unsigned> Api::send_to_any(const http::Request& request) {
  for (size_t tried = 1;; ++tried) {
    if (!client_) {
      DSEC_TRY(client, http::Client::for_url(credentials_.urls[current_url_], interrupt_));
      client_ = std::move(client);
    }
    const auto head = client_->send(request);
    if (head) {
      return head->status;
    }
    pass_to_next_url();
    if (head.error().executed != Executed::no || tried == credentials_.urls.size()) {
      return Failure(head.error());
    }
  }
}

Result<unsigned> Api::send_with_retries(const Call& call) {
  DSEC_TRY(request, make_request(call));
  std::optional<Deadline> give_up;
  for (Duration pause = 20ms;; pause = std::min<Duration>(pause * 2, 500ms)) {
    auto status = send_to_any(request);
    if (status) {
      *worth_waiting_ = true;
      return status;
    }
    Error& error = status.error();
    const bool sent = error.executed != Executed::no;
    if (!is_connection_failure(error) || (sent && !may_send_twice(call))) {
      return status;
    }
    give_up = give_up.value_or(after(call.retry_for));
    if (sent) {
      *worth_waiting_ = true;
    }
    if (!*worth_waiting_ || Clock::now() >= *give_up) {
      *worth_waiting_ = false;
      error.message += "; is the server running? \"sudo dsec serve\" starts one";
      return status;
    }
    DSEC_CHECK(pause_for(pause, interrupt_));
  }
}

Error Api::read_error(unsigned status) {
  const auto body = client_->read_all(kLongestEvent);
  if (!body) {
    return body.error();
  }
  Error error = error_in(parse_object(*body).value_or(json::object()));
  const std::string& url = credentials_.urls[current_url_];
  if (error.message.empty()) {
    error.message =
        cat(url, " answered with status ", status, " and ", quote(*body), "; is it a dsec server?");
  } else if (error.code == Code::unauthenticated && tells_of_ended_key(error)) {
    error.message = cat(url, " refused the API key: ", error.message);
  } else if (error.code == Code::unauthenticated) {
    error.message = cat(url,
                        " refused the API key; \"dsec env --state-dir DIR\" on its machine "
                        "prints the right one");
  }
  return error;
}

Result<> Api::open(const Call& call) {
  lines_.clear();
  lines_read_ = 0;
  std::optional<Deadline> give_up;
  for (Duration pause = 20ms;; pause = std::min<Duration>(pause * 2, 500ms)) {
    DSEC_TRY(status, send_with_retries(call));
    if (status < 300) {
      return {};
    }
    Error error = read_error(status);
    give_up = give_up.value_or(after(call.node_wait));
    if (error.code != Code::node_unavailable || !may_send_twice(call) || Clock::now() >= *give_up) {
      return Failure(std::move(error));
    }
    if (pause == 320ms) {
      notify(printable(error.message));
    }
    pass_to_next_url();  // The node that answered may be the one that is cut off.
    DSEC_CHECK(pause_for(pause, interrupt_));
  }
}

Result<json::object> Api::call(const Call& call) {
  DSEC_CHECK(open(call));
  return read_answer();
}

Result<json::object> Api::read_answer() {
  DSEC_TRY(body, client_->read_all(kLongestAnswer));
  return body.empty() ? json::object() : parse_object(body);
}

Result<json::object> Api::read_event() {
  size_t end = lines_.find('\n', lines_read_);
  while (end == std::string::npos) {
    lines_.erase(0, std::exchange(lines_read_, 0));
    DSEC_TRY(piece, read_some());
    if (piece.empty() || lines_.size() > kLongestEvent) {
      return fail(Code::internal, "the server's stream of events is incomplete");
    }
    lines_ += piece;
    end = lines_.find('\n', lines_.size() - piece.size());
  }
  const size_t start = std::exchange(lines_read_, end + 1);
  return parse_object(std::string_view(lines_).substr(start, end - start));
}

}  // namespace dsec::cli
