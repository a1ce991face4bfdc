#include "cli/attachment.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "cli/display.h"
#include "cli/interrupts.h"
#include "cli/terminal.h"

namespace dsec::cli {
namespace {

constexpr const char* kInteractiveShell =
    "if command -v bash >/dev/null; then exec bash -i; else exec sh -i; fi";
constexpr size_t kLargestInput = kMiB;
constexpr int kSignalsBeforeKill = 3;

struct Ending {
  int exit_code = 0;
  std::string outcome;  // Empty if the process was left before its end.
};

json::object size_as_json() {
  const TerminalSize size = terminal_size();
  return {{"rows", size.rows}, {"cols", size.cols}};
}

Result<json::object> describe(const ProcessOptions& options) {
  json::object body{{"keep_output", true}, {"step", unique_name()}};
  if (options.argv.empty()) {
    body["command"] = kInteractiveShell;
  } else {
    body["argv"] = json::array(options.argv.begin(), options.argv.end());
  }
  set_if_given(body, "cwd", options.cwd);
  set_if_given(body, "user", options.user);
  set_if_given(body, "timeout_s", options.timeout_s);
  DSEC_TRY(env, parse_env(options.env));
  if (options.terminal) {
    body["terminal"] = size_as_json();
    // Not the user's own TERM, which the image may have no description of.
    env.emplace("TERM", "xterm-256color");
  }
  body["env"] = std::move(env);
  return body;
}

// Output is followed on the calling thread. Input and signals have a thread and a connection each,
// since any of the three may be held up for as long as the process likes.
class Attachment {
 public:
  Attachment(const Api& api, std::vector<std::string> path, bool terminal, Fd signals, Fd ended)
      : api_(api),
        path_(std::move(path)),
        terminal_(terminal),
        signals_(std::move(signals)),
        ended_(std::move(ended)) {}

  Result<Ending> run() {
    std::optional<RawMode> raw_mode;
    if (terminal_) {
      raw_mode.emplace();
    }
    {
      const std::jthread input([this] { end_if_failed(pass_input()); });
      const std::jthread signals([this] { end_if_failed(pass_signals()); });
      end(follow_output());
    }
    return std::move(*ending_);
  }

 private:
  Call to(std::string method, std::string route) const {
    Call call{std::move(method), path_};
    call.path.push_back(std::move(route));
    return call;
  }

  // The first ending counts, and interrupts the other threads.
  void end(Result<Ending> ending) {
    const std::lock_guard lock(mutex_);
    if (!ending_) {
      ending_ = std::move(ending);
      eventfd_write(ended_.get(), 1);
    }
  }

  void end_if_failed(const Result<>& result) {
    // A process that has ended may be forgotten before its output has all been written here.
    if (!result && result.error().code != Code::not_found) {
      end(Failure(result.error()));
    }
  }

  Result<> write_out(int stream, std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = write(stream, bytes.data(), bytes.size());
      if (count >= 0) {
        bytes.remove_prefix(static_cast<size_t>(count));
      } else if (errno != EINTR &&
                 (errno != EAGAIN || !wait_until_ready(stream, POLLOUT, ended_.get()))) {
        return fail_errno("write the command's output");
      }
    }
    return {};
  }

  Result<> pass_output(const json::object& event) {
    const auto bytes = from_base64(text_at(event, "data_base64"));
    if (!bytes || number_at(event, "offset") != offset_) {
      return fail(Code::internal, "some of the command's output was lost, after byte ", offset_);
    }
    offset_ += std::ssize(*bytes);
    return write_out(text_at(event, "stream") == "stderr" ? STDERR_FILENO : STDOUT_FILENO, *bytes);
  }

  // Nothing if the connection was lost.
  Result<std::optional<Ending>> follow_events(Api& api) {
    while (true) {
      const auto event = api.read_event();
      if (!event && is_connection_failure(event.error())) {
        return std::nullopt;
      }
      if (!event) {
        return Failure(event.error());
      }
      const std::string kind = text_at(*event, "event");
      if (kind == "output") {
        const auto passed = pass_output(*event);
        if (!passed && passed.error().os_error == EPIPE) {
          return Ending{exit_code_for_signal(SIGPIPE)};
        }
        DSEC_CHECK(passed);
      } else if (kind == "exit") {
        const auto exit_code = number_at(*event, "exit_code");
        if (!exit_code) {
          return fail(Code::internal, "the server gave no exit code");
        }
        return Ending{static_cast<int>(*exit_code), text_at(*event, "outcome")};
      } else if (kind == "error") {
        return Failure(error_in(*event));
      }
    }
  }

  Result<Ending> follow_output() {
    Api api = api_.another(ended_.get());
    while (true) {
      Call call = to("GET", "output");
      call.query = {{"offset", cat(offset_)}};
      DSEC_CHECK(api.open(call));
      DSEC_TRY(ending, follow_events(api));
      if (ending) {
        return *ending;
      }
      api.hang_up();
      DSEC_CHECK(pause_for(100ms, ended_.get()));
    }
  }

  // Empty at the end. Takes all that is there, since each piece costs a round trip.
  Result<std::string> read_input(std::vector<char>& buffer) {
    size_t filled = 0;
    pollfd more{.fd = STDIN_FILENO, .events = POLLIN};
    while (filled == 0 ? wait_until_ready(STDIN_FILENO, POLLIN, ended_.get())
                       : filled < buffer.size() && poll(&more, 1, 0) > 0) {
      const ssize_t count = read(STDIN_FILENO, buffer.data() + filled, buffer.size() - filled);
      // A terminal that has hung up gives EIO, and nohup's input EBADF.
      if (count == 0 || (count < 0 && (errno == EIO || errno == EBADF))) {
        break;
      }
      if (count > 0) {
        filled += static_cast<size_t>(count);
      } else if (errno != EAGAIN && errno != EINTR) {
        return fail_errno("read standard input");
      }
    }
    return std::string(buffer.data(), filled);
  }

  Result<> send_input(Api& api, std::string bytes) {
    Call call = to("POST", "stdin");
    // Closing a pipe twice is harmless, while a step that the server's death cuts is fatal.
    if (!bytes.empty() || terminal_) {
      call.query.emplace_back("step", unique_name());
    }
    if (bytes.empty()) {
      call.query.emplace_back("close", "true");
    }
    call.bytes = std::move(bytes);
    while (true) {
      const auto sent = api.call(call);
      if (sent) {
        return {};
      }
      // The process has not read its earlier input yet.
      if (sent.error().code != Code::quota_exceeded) {
        return Failure(sent.error());
      }
      DSEC_CHECK(pause_for(100ms, ended_.get()));
    }
  }

  Result<> pass_input() {
    Api api = api_.another(ended_.get());
    // Reading the keyboard would stop a background job, and swallow what is typed ahead.
    if (terminal_ || isatty(STDIN_FILENO) == 0) {
      std::vector<char> buffer(kLargestInput);
      while (true) {
        DSEC_TRY(bytes, read_input(buffer));
        if (bytes.empty()) {
          break;
        }
        DSEC_CHECK(send_input(api, std::move(bytes)));
      }
    }
    return send_input(api, "");
  }

  Result<> pass_signals() {
    Api api = api_.another(ended_.get());
    int requests_to_stop = 0;
    while (wait_until_ready(signals_.get(), POLLIN, ended_.get())) {
      const int signal = take_signal(signals_);
      if (signal == SIGWINCH && terminal_) {
        Call call = to("POST", "resize");
        call.json = size_as_json();
        // A wrong size is no reason to end the user's work.
        static_cast<void>(api.call(call));
      }
      if (signal == 0 || signal == SIGWINCH) {
        continue;
      }
      // An interactive shell ignores most signals, so with a terminal the first is enough.
      const bool asks_to_stop = signal != SIGUSR1 && signal != SIGUSR2;
      if (asks_to_stop && (terminal_ || ++requests_to_stop == kSignalsBeforeKill)) {
        end(Ending{exit_code_for_signal(signal)});
        break;
      }
      Call call = to("POST", "signal");
      call.json = {{"signal", cat("SIG", sigabbrev_np(signal))}, {"step", unique_name()}};
      call.retry_for = 3s;
      call.node_wait = call.retry_for;
      DSEC_CHECK(api.call(call));
    }
    return {};
  }

  const Api& api_;
  const std::vector<std::string> path_;
  const bool terminal_;
  const Fd signals_;
  const Fd ended_;
  int64_t offset_ = 0;
  std::mutex mutex_;
  std::optional<Result<Ending>> ending_;
};

}  // namespace

Result<int> run_attached(Api& api, const std::string& sandbox, const ProcessOptions& options) {
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH}));
  DSEC_TRY(ended, own_fd(eventfd(0, EFD_CLOEXEC), "make an event"));
  DSEC_TRY(body, describe(options));
  std::vector<std::string> path{"sandboxes", sandbox, "processes"};
  DSEC_TRY(process, api.call({.method = "POST", .path = path, .json = std::move(body)}));
  path.push_back(cat(number_at(process, "id").value_or(0)));

  // Left alone, it would wait for ever for someone to read its output.
  ScopeExit kill_process([&] { static_cast<void>(api.call({"DELETE", path})); });
  Attachment attachment(api, path, options.terminal, std::move(signals), std::move(ended));
  DSEC_TRY(ending, attachment.run());
  if (!ending.outcome.empty()) {
    kill_process.cancel();
  }
  if (ending.outcome == "timed_out") {
    notify("the command was killed at its timeout");
  } else if (ending.outcome == "out_of_memory") {
    notify("the command was killed at the sandbox's memory limit");
  }
  return ending.exit_code;
}

}  // namespace dsec::cli
