#include "api/e2b/templates/remote.h"

#include <algorithm>

#include "api/e2b/templates/piped.h"
#include "api/e2b/templates/scripts.h"
#include "api/inner_call.h"
#include "base/crypto.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr size_t kQuotedBytes = 2 * kKiB;

std::string_view end_of(std::string_view output) {
  return output.substr(output.size() - std::min(output.size(), kQuotedBytes));
}

bool has_succeeded(const json::object& ending) {
  return text_at(ending, "outcome") == "exited" && number_in(ending, "exit_code") == 0;
}

Failure failure_of(const json::object& ending, std::string_view output) {
  const std::string outcome = text_at(ending, "outcome");
  const std::string last = to_utf8(trim(end_of(output)));
  return fail(Code::invalid_request,
              outcome == "out_of_memory" ? "out of memory"
              : outcome == "timed_out"   ? "timed out"
                                         : cat("exit status ", number_in(ending, "exit_code")),
              last.empty() ? "" : "\n", last);
}

}  // namespace

Task<Result<>> Remote::discard(Task<Result<json::object>> acting) {
  DSEC_CO_CHECK(co_await std::move(acting));
  co_return ok();
}

Task<Result<json::object>> Remote::act(std::string_view method, std::string action,
                                       json::object body) const {
  http::Target target{{"sandboxes", id_}};
  if (!action.empty()) {
    target.segments.push_back(action);
  }
  co_return co_await call_v1(call_, method, target, body);
}

Task<Result<std::string>> Remote::output_of(json::object program) const {
  program["max_output_bytes"] = 128 * kKiB;
  DSEC_CO_TRY(result, co_await act("POST", "commands", program));
  if (!has_succeeded(result)) {
    co_return failure_of(result, text_at(result, "stderr"));
  }
  co_return text_at(result, "stdout");
}

Task<Result<>> Remote::run(json::object program, const OutputSink& sink) const {
  program["merge_stderr"] = true;
  program["close_stdin"] = true;
  program["keep_output"] = true;
  DSEC_CO_TRY(process, co_await act("POST", "processes", program));
  co_return co_await follow(cat(number_in(process, "id")), sink);
}

Task<Result<>> Remote::follow(std::string process, const OutputSink& sink) const {
  std::string unread;
  std::string last_output;
  http::Reply last_event;
  const std::function<Result<>(std::string_view)> read_events = [&](std::string_view piece) {
    unread += piece;
    for (size_t end = unread.find('\n'); end != std::string::npos; end = unread.find('\n')) {
      last_event.body = unread.substr(0, end);
      unread.erase(0, end + 1);
      const json::object event = object_in(last_event.body);
      const std::string output = from_base64(text_at(event, "data_base64")).value_or("");
      last_output = std::string(end_of(cat(last_output, output)));
      sink(output);
    }
    return ok();
  };
  const http::Target target{{"sandboxes", id_, "processes", process, "output"}};
  const PieceSource none;
  DSEC_CO_CHECK(co_await stream_v1(call_, "GET", target, none, read_events));
  const json::object ending = object_in(last_event.body);
  if (text_at(ending, "event") != "exit") {
    co_return Failure(cluster::error_in(last_event));
  }
  co_return has_succeeded(ending) ? ok() : failure_of(ending, last_output);
}

Task<Result<>> Remote::check_not_failed(std::string process) const {
  const http::Target target{{"sandboxes", id_, "processes", process}};
  const json::object none;
  DSEC_CO_TRY(state, co_await call_v1(call_, "GET", target, none));
  if (state.at("running") == true || has_succeeded(state)) {
    co_return ok();
  }
  const OutputSink unseen = [](std::string_view) {};
  const auto ended = co_await follow(process, unseen);
  co_return ended ? ok() : fail_within(ended.error(), "the template's start command failed");
}

Task<Result<>> Remote::start_up(const Settings& settings, json::object program) const {
  program["login"] = true;
  program["merge_stderr"] = true;
  std::string process;
  if (!settings.start_command.empty()) {
    json::object start = program;
    start["command"] = settings.start_command;
    start["close_stdin"] = true;
    start["step"] = "dsec.e2b.start";  // A create that is sent again finds the same sandbox.
    DSEC_CO_TRY(started, co_await act("POST", "processes", start));
    process = cat(number_in(started, "id"));
  }
  program["command"] = ready_script(settings.ready_command);
  program["max_output_bytes"] = kQuotedBytes;
  const Deadline deadline = after(kReadyPatience);
  for (Duration pause = 20ms;; pause = std::min<Duration>(pause * 3 / 2, 1s)) {
    program["timeout_s"] = std::max<int64_t>((deadline - Clock::now()) / 1s, 1);
    DSEC_CO_TRY(result, co_await act("POST", "commands", program));
    if (call_.exchange.client_gone()) {
      co_return fail(Code::request_timeout, "the client has gone");
    }
    if (!process.empty()) {
      DSEC_CO_CHECK(co_await check_not_failed(process));
    }
    if (has_succeeded(result)) {
      co_return ok();
    }
    if (after(pause) >= deadline) {
      co_return fail_within(failure_of(result, text_at(result, "stdout")).value(),
                            "the template's ready command has not succeeded in ",
                            kReadyPatience / 1s, " s");
    }
    co_await sleep_for(pause);
  }
}

}  // namespace dsec::api::e2b::templates
