// The process service: commands and terminals, which are all background processes.
#include <algorithm>
#include <csignal>

#include "api/e2b/envd/builtin_calls.h"
#include "api/e2b/envd/rpc.h"
#include "api/e2b/envd/started.h"
#include "api/v1/json_values.h"
#include "api/v1/routes.h"
#include "base/crypto.h"

namespace dsec::api::e2b {
namespace {

Inner object_of(bool& present, Form form) {
  return {&present, std::make_shared<Form>(std::move(form))};
}

// The fields of all the service's requests.
struct ProcessRequest {
  std::string program;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> env;
  std::string cwd;
  std::string tag;
  bool has_stdin = true;
  bool has_terminal = false;
  int64_t rows = 24;
  int64_t columns = 80;
  int64_t pid = 0;
  std::string input;
  Choice signal;
  bool present = false;

  Field selector() { return {"process", object_of(present, {{"pid", &pid, "", {0, UINT32_MAX}}})}; }
  Field terminal() {
    const Form size = {{"rows", &rows, "", {1, 10'000}}, {"cols", &columns, "", {1, 10'000}}};
    return {"pty", object_of(has_terminal, {{"size", object_of(present, size)}})};
  }
  Field bytes() {
    constexpr Range kInput{0, kLargestBody};
    return {"input",
            object_of(present, {{"stdin", &input, "", kInput}, {"pty", &input, "", kInput}})};
  }
  Form to_start() {
    const Form config = {{"cmd", &program, "", v1::kPath, kRequired},
                         {"args", &arguments, "", {0, kMiB}},
                         {"envs", &env, "", v1::kEnvSize},
                         {"cwd", &cwd, "", {0, v1::kPath.most}}};
    return {{"process", object_of(present, config), "", {}, kRequired},
            terminal(),
            {"tag", &tag},
            {"stdin", &has_stdin}};
  }
};

json::object process_event(std::string_view kind, json::object fields) {
  json::object message;
  message["event"].emplace_object()[kind] = std::move(fields);
  return message;
}

json::object end_event(const protocol::ProcessState& ended) {
  const bool exited = ended.outcome == protocol::Outcome::exited;
  const std::string status = exited ? cat("exit status ", int{ended.exit_code})
                             : ended.outcome == protocol::Outcome::out_of_memory
                                 ? "out of memory"
                                 : cat("signal ", ended.exit_code - 128);
  json::object fields{
      {"exitCode", exited ? int{ended.exit_code} : -1}, {"exited", exited}, {"status", status}};
  if (ended.exit_code != 0) {
    fields["error"] = status;
  }
  return process_event("end", std::move(fields));
}

// Gives the last event.
Task<Result<json::object>> pass_output(RpcStream& rpc, OutputStream& stream, bool is_terminal) {
  const json::object alive = process_event("keepalive", {});
  while (true) {
    DSEC_CO_TRY(item, co_await stream.next(after(1s)));
    if (const auto* ended = std::get_if<protocol::ProcessState>(&item)) {
      if (ended->outcome == protocol::Outcome::timed_out) {
        co_return fail(Code::request_timeout, "the command has reached its timeout");
      }
      co_return end_event(*ended);
    }
    if (const auto* output = std::get_if<protocol::Output>(&item)) {
      const char* name = is_terminal ? "pty" : output->is_stderr ? "stderr" : "stdout";
      const json::object event = process_event("data", {{name, to_base64(output->bytes)}});
      DSEC_CO_CHECK(co_await rpc.send(event));
    } else {
      DSEC_CO_CHECK(co_await rpc.keep_alive(alive));
    }
  }
}

Task<Result<>> follow(RpcStream& rpc, const Files& files, const protocol::ProcessState& process,
                      bool is_terminal, bool resumes) {
  const protocol::Watch request{.process = process.id, .resumes = resumes};
  auto stream = co_await files.call.node.commands().watch(files.sandbox, request);
  if (!stream) {
    stream.error().executed = Executed::unknown;
    co_return Failure(stream.error());
  }
  const json::object started = process_event("start", {{"pid", process.pid}});
  DSEC_CO_CHECK(co_await rpc.send(started));
  const auto last = co_await pass_output(rpc, *stream, is_terminal);
  co_return co_await rpc.end(last.map([](const json::object&) {}), last ? &*last : nullptr);
}

// Without a folder of the template's choosing, each user starts at home.
Task<Result<std::string>> folder_for(const Files& files, std::string cwd) {
  const Shape& shape = files.sandbox->record.description.shape;
  const bool is_of_another = !files.user.empty() && files.user != shape.user;
  if (cwd.empty() && !(is_of_another && shape.workdir == "/home/user")) {
    co_return cwd;
  }
  co_return co_await files.absolute(std::move(cwd));
}

Task<Result<>> start_process(Call& call) {
  RpcStream rpc(call);
  ProcessRequest wanted;
  DSEC_CO_CHECK(co_await rpc.read_only(wanted.to_start()));
  if (!wanted.tag.empty()) {
    co_return not_offered("tags on processes");
  }
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(cwd, co_await folder_for(files, wanted.cwd));
  wanted.arguments.insert(wanted.arguments.begin(), wanted.program);
  const protocol::Start request{
      .program = {.argv = std::move(wanted.arguments),
                  .env = v1::as_entries(wanted.env),
                  .cwd = cwd,
                  .user = files.user},
      .timeout_ms = timeout_ms_of(call),
      .rows = static_cast<uint16_t>(wanted.has_terminal ? wanted.rows : 0),
      .columns = static_cast<uint16_t>(wanted.columns),
      .no_input = !wanted.has_stdin,
      .awaits_reader = true};
  const Step step = call.step("");
  DSEC_CO_TRY(started, co_await call.node.commands().start(files.sandbox, request, step));
  co_return co_await follow(rpc, files, started.value, wanted.has_terminal, false);
}

Task<Result<>> connect_to_process(Call& call) {
  RpcStream rpc(call);
  ProcessRequest wanted;
  const Form form = {wanted.selector()};
  DSEC_CO_CHECK(co_await rpc.read_only(form));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(process, co_await process_with(call.node, files.sandbox, wanted.pid));
  const std::span one(&process, 1);
  DSEC_CO_TRY(starts, co_await starts_of(call.node, files.sandbox, one));
  co_return co_await follow(rpc, files, process, starts[process.id].rows > 0, true);
}

json::object config_view(const protocol::Program& program) {
  const std::vector<std::string> argv =
      program.argv.empty() ? std::vector<std::string>{"bash", "-c", program.command} : program.argv;
  json::object config{{"cmd", v1::text(argv[0])},
                      {"args", v1::list_of({argv.begin() + 1, argv.end()})},
                      {"envs", v1::pairs_of(program.env)}};
  if (!program.cwd.empty()) {
    config["cwd"] = v1::text(program.cwd);
  }
  return config;
}

Task<Result<>> list_processes(Call& call) {
  DSEC_CO_CHECK(co_await read_unary(call, Form()));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(processes, co_await call.node.commands().list(files.sandbox));
  std::erase_if(processes, [](const auto& process) { return !process.running; });
  DSEC_CO_TRY(starts, co_await starts_of(call.node, files.sandbox, processes));
  json::object answer;
  json::array& listed = answer["processes"].emplace_array();
  for (const protocol::ProcessState& process : processes) {
    const protocol::Program& program = starts[process.id].program;
    if (program.argv.empty() || program.argv[0] != "dsec:watch") {
      listed.push_back(json::object{{"pid", process.pid}, {"config", config_view(program)}});
    }
  }
  co_return co_await call.answer(200, std::move(answer));
}

template <class Request>
Task<Result<>> tell(Call& call, int64_t pid, trajectory::Kind kind, Request& request) {
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(process, co_await process_with(call.node, files.sandbox, pid));
  if (!process.running) {
    co_return fail(Code::not_found, "process with pid ", pid, " not found: it has ended");
  }
  request.process = process.id;
  const Step step = call.step("");
  DSEC_CO_CHECK(co_await call.node.commands().control(files.sandbox, kind, request, step));
  co_return ok();
}

Task<Result<>> feed(Call& call, int64_t pid, std::string base64) {
  const auto bytes = from_base64(base64);
  if (!bytes) {
    co_return fail(Code::invalid_request, "\"input\" must be base64");
  }
  for (size_t at = 0; at < bytes->size(); at += kMiB) {
    protocol::Input request{.bytes = bytes->substr(at, kMiB)};
    DSEC_CO_CHECK(co_await tell(call, pid, trajectory::Kind::input, request));
  }
  co_return ok();
}

Task<Result<>> send_input(Call& call) {
  ProcessRequest wanted;
  const Form form = {wanted.selector(), wanted.bytes()};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  DSEC_CO_CHECK(co_await feed(call, wanted.pid, std::move(wanted.input)));
  co_return co_await call.answer(200, json::object());
}

Task<Result<>> stream_input(Call& call) {
  RpcStream rpc(call);
  ProcessRequest wanted;
  const Form form = {{"start", object_of(wanted.present, {wanted.selector()})},
                     {"data", object_of(wanted.present, {wanted.bytes()})},
                     {"keepalive", object_of(wanted.present, {})}};
  for (bool more = true; more;) {
    DSEC_CO_TRY(has_message, co_await rpc.read(form));
    DSEC_CO_CHECK(co_await feed(call, wanted.pid, std::exchange(wanted.input, "")));
    more = has_message;
  }
  const json::object answer;
  co_return co_await rpc.end(ok(), &answer);
}

Task<Result<>> close_input(Call& call) {
  ProcessRequest wanted;
  const Form form = {wanted.selector()};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  protocol::Input request{.close = true};
  DSEC_CO_CHECK(co_await tell(call, wanted.pid, trajectory::Kind::input, request));
  co_return co_await call.answer(200, json::object());
}

Task<Result<>> signal_process(Call& call) {
  ProcessRequest wanted;
  const Form form = {
      wanted.selector(),
      {"signal", &wanted.signal, "", {1, 64}, kRequired, "SIGNAL_SIGTERM SIGNAL_SIGKILL"}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  const auto* number = std::get_if<int64_t>(&wanted.signal);
  const int named = wanted.signal == Choice("SIGNAL_SIGKILL") ? SIGKILL : SIGTERM;
  protocol::Signal request{.number = static_cast<uint8_t>(number != nullptr ? *number : named)};
  DSEC_CO_CHECK(co_await tell(call, wanted.pid, trajectory::Kind::signal, request));
  co_return co_await call.answer(200, json::object());
}

Task<Result<>> resize_terminal(Call& call) {
  ProcessRequest wanted;
  const Form form = {wanted.selector(), wanted.terminal()};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  protocol::Resize request{0, static_cast<uint16_t>(wanted.rows),
                           static_cast<uint16_t>(wanted.columns)};
  if (wanted.has_terminal) {
    DSEC_CO_CHECK(co_await tell(call, wanted.pid, trajectory::Kind::resize, request));
  }
  co_return co_await call.answer(200, json::object());
}

constexpr Route kProcessRoutes[] = {
    {"POST", "/process.Process/Start", start_process},
    {"POST", "/process.Process/Connect", connect_to_process},
    {"POST", "/process.Process/List", list_processes},
    {"POST", "/process.Process/SendInput", send_input},
    {"POST", "/process.Process/StreamInput", stream_input},
    {"POST", "/process.Process/CloseStdin", close_input},
    {"POST", "/process.Process/SendSignal", signal_process},
    {"POST", "/process.Process/Update", resize_terminal},
};

}  // namespace

std::span<const Route> process_routes() { return kProcessRoutes; }

}  // namespace dsec::api::e2b
