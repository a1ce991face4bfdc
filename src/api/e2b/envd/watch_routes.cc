// Watching a folder, as a stream or by polls. A watcher is a background process, so it outlives the
// server.
#include <algorithm>

#include "api/e2b/envd/builtin_calls.h"
#include "api/e2b/envd/rpc.h"

namespace dsec::api::e2b {
namespace {

constexpr size_t kMostUnread = 5 * kMiB;

struct WatchRequest {
  std::string path;
  bool recursive = false;
  bool with_entries = false;
  bool network_mounts = false;  // A sandbox has none.

  Form form() {
    return {{"path", &path, "", {0, 4095}},
            {"recursive", &recursive},
            {"includeEntry", &with_entries},
            {"allowNetworkMounts", &network_mounts}};
  }
};

// What a watcher prints, line by line.
class WatcherLines {
 public:
  explicit WatcherLines(OutputStream stream) : stream_(std::move(stream)) {}

  // Nothing, if there was silence until the deadline.
  Task<Result<std::optional<std::string>>> next(Deadline deadline) {
    size_t end = 0;
    while ((end = printed_.find('\n')) == std::string::npos) {
      DSEC_CO_TRY(item, co_await stream_.next(deadline));
      if (const auto* ended = std::get_if<protocol::ProcessState>(&item)) {
        co_return Failure(builtin_failure(ended->outcome, ended->exit_code, complaint_));
      }
      const auto* output = std::get_if<protocol::Output>(&item);
      if (output == nullptr) {
        co_return std::nullopt;
      }
      (output->is_stderr ? complaint_ : printed_) += output->bytes;
      unread_ += output->bytes.size();
      if (unread_ > kMostUnread) {
        co_return fail(Code::too_large, "the watcher has printed too much");
      }
    }
    std::string line = printed_.substr(0, end);
    printed_.erase(0, end + 1);
    co_return line;
  }

  // Up to the next empty line.
  Task<Result<json::array>> batch();
  void mark_read() { unread_ = printed_.size() + complaint_.size(); }

 private:
  OutputStream stream_;
  std::string printed_;
  std::string complaint_;
  size_t unread_ = 0;
};

json::object event_view(std::string_view line) {
  constexpr std::pair<std::string_view, std::string_view> kTypes[] = {
      {"create", "EVENT_TYPE_CREATE"},
      {"write", "EVENT_TYPE_WRITE"},
      {"remove", "EVENT_TYPE_REMOVE"},
      {"rename", "EVENT_TYPE_RENAME"},
      {"chmod", "EVENT_TYPE_CHMOD"}};
  const json::object printed = object_in(line);
  json::object event{{"name", text_at(printed, "name")}};
  for (const auto& [change, type] : kTypes) {
    if (change == text_at(printed, "change")) {
      event["type"] = type;
    }
  }
  if (const json::object& entry = object_at(printed, "entry"); !entry.empty()) {
    event["entry"] = entry_view(entry);
  }
  return event;
}

Task<Result<json::array>> WatcherLines::batch() {
  json::array events;
  for (const Deadline deadline = after(60s);;) {
    DSEC_CO_TRY(line, co_await next(deadline));
    if (!line) {
      co_return fail(Code::transfer_interrupted, "the sandbox has stalled its watcher");
    }
    if (line->empty()) {
      co_return events;
    }
    if (json::object event = event_view(*line); event.contains("type")) {
      events.emplace_back(std::move(event));
    }
  }
}

Task<Result<WatcherLines>> read_watcher(const Files& files, uint32_t id) {
  const protocol::Watch request{.process = id, .resumes = true};
  DSEC_CO_TRY(stream, co_await files.call.node.commands().watch(files.sandbox, request));
  co_return WatcherLines(std::move(stream));
}

Task<Result<uint32_t>> start_watcher(const Files& files, const WatchRequest& wanted, bool polled) {
  std::vector<std::string> argv = {"dsec:watch", wanted.path, wanted.recursive ? "recursive" : "",
                                   wanted.with_entries ? "entries" : "", polled ? "polled" : ""};
  argv.erase(std::remove(argv.begin() + 2, argv.end(), ""), argv.end());
  const protocol::Start request{.program = files.program(std::move(argv)),
                                .timeout_ms = polled ? 0 : timeout_ms_of(files.call),
                                .awaits_reader = true};
  const Step step = files.call.step("");
  DSEC_CO_TRY(started, co_await files.call.node.commands().start(files.sandbox, request, step));
  co_return started.value.id;
}

Task<Result<>> stop_watcher(Node& node, SandboxPtr sandbox, uint32_t id) {
  protocol::Kill request{id};
  const Step step;
  DSEC_CO_CHECK(co_await node.commands().control(sandbox, trajectory::Kind::kill, request, step));
  co_return ok();
}

// A kill would resume the sandbox.
Task<> stop_watcher_once_running(Node& node, SandboxPtr sandbox, uint32_t id) {
  while (sandbox->paused()) {
    co_await sleep_for(1s);
  }
  co_await stop_watcher(node, sandbox, id);
}

Task<Result<>> pass_events(RpcStream& rpc, const Files& files, uint32_t id) {
  DSEC_CO_TRY(lines, co_await read_watcher(files, id));
  const json::object started{{"start", json::object()}};
  const json::object alive{{"keepalive", json::object()}};
  const uint64_t timeout_ms = timeout_ms_of(files.call);
  const Deadline latest = timeout_ms == 0 ? kNever : after(std::chrono::milliseconds(timeout_ms));
  while (true) {
    const auto line = co_await lines.next(after(1s));
    if (!line) {
      const bool is_late = Clock::now() + 1s >= latest && !traits(line.error().code).platform_fault;
      co_return is_late ? fail(Code::request_timeout, "the watch has reached its timeout")
                        : Failure(line.error());
    }
    lines.mark_read();
    if (!*line) {
      DSEC_CO_CHECK(co_await rpc.keep_alive(alive));
      continue;
    }
    const json::object event =
        (*line)->empty() ? started : json::object{{"filesystem", event_view(**line)}};
    DSEC_CO_CHECK(co_await rpc.send(event));
  }
}

Task<Result<>> watch_folder(Call& call) {
  RpcStream rpc(call);
  WatchRequest wanted;
  DSEC_CO_CHECK(co_await rpc.read_only(wanted.form()));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(id, co_await start_watcher(files, wanted, false));
  auto outcome = co_await pass_events(rpc, files, id);
  spawn(stop_watcher_once_running(call.node, files.sandbox, id));
  co_return co_await rpc.end(std::move(outcome));
}

Task<Result<>> create_watcher(Call& call) {
  WatchRequest wanted;
  DSEC_CO_CHECK(co_await read_unary(call, wanted.form()));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(id, co_await start_watcher(files, wanted, true));
  DSEC_CO_TRY(lines, co_await read_watcher(files, id));
  DSEC_CO_CHECK(co_await lines.batch());
  json::object answer{{"watcherId", cat('w', id)}};
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<uint32_t>> read_watcher_id(Call& call) {
  std::string name;
  const Form form = {{"watcherId", &name, "", {1, 256}, kRequired}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  const auto id = name.starts_with('w') ? parse_number<uint32_t>(name.substr(1)) : std::nullopt;
  co_return id ? Result<uint32_t>(*id)
               : fail(Code::not_found, "watcher ", quote(name), " not found");
}

Task<Result<>> poll_watcher(Call& call) {
  DSEC_CO_TRY(id, co_await read_watcher_id(call));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(lines, co_await read_watcher(files, id));
  protocol::Input request{id, "\n"};
  const Step step = call.step("");
  DSEC_CO_CHECK(
      co_await call.node.commands().control(files.sandbox, trajectory::Kind::input, request, step));
  DSEC_CO_TRY(events, co_await lines.batch());
  json::object answer;
  answer["events"] = std::move(events);
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> remove_watcher(Call& call) {
  DSEC_CO_TRY(id, co_await read_watcher_id(call));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_CHECK(co_await stop_watcher(call.node, files.sandbox, id));
  co_return co_await call.answer(200, json::object());
}

constexpr Route kWatchRoutes[] = {
    {"POST", "/filesystem.Filesystem/WatchDir", watch_folder},
    {"POST", "/filesystem.Filesystem/CreateWatcher", create_watcher},
    {"POST", "/filesystem.Filesystem/GetWatcherEvents", poll_watcher},
    {"POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher},
};

}  // namespace

std::span<const Route> watch_routes() { return kWatchRoutes; }

}  // namespace dsec::api::e2b
