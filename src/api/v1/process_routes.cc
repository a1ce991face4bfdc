// Background processes and terminals.
#include <algorithm>
#include <boost/json/value.hpp>
#include <csignal>

#include "api/v1/answers.h"
#include "api/v1/program_body.h"
#include "base/crypto.h"

namespace dsec::api::v1 {
namespace {

constexpr Range kScreen{1, 10'000};

struct ScreenBody {
  int64_t rows = 24;
  int64_t columns = 80;

  Form form(bool required = kRequired) {
    return {{"rows", &rows, "The terminal's height.", kScreen, required},
            {"cols", &columns, "The terminal's width.", kScreen, required}};
  }
};

struct ProcessBody : ProgramBody {
  double timeout_s = 0;
  bool keep_output = false;
  bool close_stdin = false;
  bool terminal = false;
  ScreenBody screen;

  Form form() {
    return with({
        {"timeout_s", &timeout_s, "None by default.", kTimeout},
        {"keep_output", &keep_output, "With no reader, wait rather than drop output."},
        {"close_stdin", &close_stdin, "It reads end-of-file at once."},
        {"terminal", Inner{&terminal, std::make_shared<Form>(screen.form(false))},
         "Run on a terminal."},
    });
  }
};

Task<Result<>> start(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  ProcessBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(program, body.take_program());
  protocol::Start request{std::move(program), in_millis(body.timeout_s), body.keep_output,
                          static_cast<uint16_t>(body.terminal ? body.screen.rows : 0),
                          static_cast<uint16_t>(body.screen.columns)};
  request.no_input = body.close_stdin;
  const Step step = call.step(body.step);
  DSEC_CO_TRY(started, co_await call.node.commands().start(sandbox, request, step));
  json::object answer = to_json(started.value);
  answer["replayed"] = started.replayed;
  co_return co_await call.answer(201, std::move(answer));
}

Failure no_such_process(const Call& call) {
  return fail(Code::not_found, "process ", quote(call.parameters[1]), " not found in this sandbox");
}

Result<uint32_t> process_id(const Call& call) {
  const auto id = parse_number<uint32_t>(call.parameters[1]);
  return id ? Result<uint32_t>(*id) : no_such_process(call);
}

Task<Result<>> list_processes(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(processes, co_await call.node.commands().list(sandbox));
  json::object answer;
  json::array& listed = answer["processes"].emplace_array();
  for (const protocol::ProcessState& process : processes) {
    json::object described = to_json(process);
    if (const auto sound = co_await call.node.commands().check_ending(sandbox, process); !sound) {
      described["outcome"] = nullptr;
      described["exit_code"] = nullptr;
      described["error"] = to_json(sound.error()).at("error");
    }
    listed.push_back(std::move(described));
  }
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> describe_process(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(id, process_id(call));
  DSEC_CO_TRY(processes, co_await call.node.commands().list(sandbox));
  const auto found = std::ranges::find(processes, id, &protocol::ProcessState::id);
  if (found == processes.end()) {
    co_return no_such_process(call);
  }
  DSEC_CO_CHECK(co_await call.node.commands().check_ending(sandbox, *found));
  co_return co_await call.answer(200, to_json(*found));
}

struct OutputQuery {
  int64_t offset = 0;

  Form form() { return {{"offset", &offset, "Bytes of both streams to skip.", {0, 1e15}}}; }
};

json::object event_of(const OutputStream::Item& item) {
  if (const auto* output = std::get_if<protocol::Output>(&item)) {
    return {{"event", "output"},
            {"stream", output->is_stderr ? "stderr" : "stdout"},
            {"offset", output->offset},
            {"data_base64", to_base64(output->bytes)}};
  }
  if (const auto* process = std::get_if<protocol::ProcessState>(&item)) {
    const json::object state = to_json(*process);
    return {
        {"event", "exit"}, {"outcome", state.at("outcome")}, {"exit_code", state.at("exit_code")}};
  }
  return {{"event", "heartbeat"}};
}

Task<Result<>> stream_output(Call& call) {
  OutputQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(id, process_id(call));
  const protocol::Watch request{id, static_cast<uint64_t>(query.offset)};
  DSEC_CO_TRY(stream, co_await call.node.commands().watch(sandbox, request));
  DSEC_CO_CHECK(co_await call.begin_lines());
  while (true) {
    const auto item = co_await stream.next(after(5s));
    if (!item) {
      call.reported = item.error();
      co_return co_await call.send_last_line(error_event(item.error()));
    }
    if (std::holds_alternative<protocol::ProcessState>(*item)) {
      co_return co_await call.send_last_line(event_of(*item));
    }
    DSEC_CO_CHECK(co_await call.send_line(event_of(*item)));
  }
}

// Fills in the process that the path names.
template <class Request>
Task<Result<>> control(Call& call, trajectory::Kind kind, Request& request,
                       const std::string& step_name) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(id, process_id(call));
  request.process = id;
  const Step step = call.step(step_name);
  DSEC_CO_TRY(replayed, co_await call.node.commands().control(sandbox, kind, request, step));
  co_return co_await call.answer_empty(replayed);
}

struct InputQuery {
  bool close = false;
  std::string step;

  Form form() { return {{"close", &close, "End the input after these bytes."}, step_field(step)}; }
};

Task<Result<>> write_input(Call& call) {
  InputQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(bytes, co_await call.exchange.read_all(kMiB));
  protocol::Input request{.bytes = std::move(bytes), .close = query.close};
  co_return co_await control(call, trajectory::Kind::input, request, query.step);
}

struct SignalBody {
  Choice signal;
  std::string step;

  Form form() {
    return {{"signal", &signal, "A number, or a name such as SIGTERM.", {1, 64}, kRequired},
            step_field(step)};
  }
};

Result<uint8_t> signal_number(const Choice& signal) {
  if (const auto* number = std::get_if<int64_t>(&signal)) {
    return static_cast<uint8_t>(*number);
  }
  const auto& name = std::get<std::string>(signal);
  for (uint8_t number = 1; number <= SIGSYS; ++number) {
    const std::string_view known = sigabbrev_np(number);
    if (http::equal_ignoring_case(name, known) ||
        http::equal_ignoring_case(name, cat("SIG", known))) {
      return number;
    }
  }
  return fail(Code::invalid_request, "\"signal\" ", quote(name),
              " is unknown; give a name such as ", "SIGTERM, or a number");
}

Task<Result<>> send_signal(Call& call) {
  SignalBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(number, signal_number(body.signal));
  protocol::Signal request{.number = number};
  co_return co_await control(call, trajectory::Kind::signal, request, body.step);
}

const std::string kNoStep;

Task<Result<>> resize(Call& call) {
  ScreenBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  protocol::Resize request{0, static_cast<uint16_t>(body.rows),
                           static_cast<uint16_t>(body.columns)};
  co_return co_await control(call, trajectory::Kind::resize, request, kNoStep);
}

Task<Result<>> kill_process(Call& call) {
  protocol::Kill request;
  co_return co_await control(call, trajectory::Kind::kill, request, kNoStep);
}

constexpr Route kProcessRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/processes", start, "Start a background process", 201, "Process",
     form_of<ProcessBody>},
    {"GET", "/v1/sandboxes/{id}/processes", list_processes, "List background processes", 200,
     "Processes"},
    {"GET", "/v1/sandboxes/{id}/processes/{process}", describe_process, "Describe a process", 200,
     "Process"},
    {"DELETE", "/v1/sandboxes/{id}/processes/{process}", kill_process,
     "Kill it and all it started"},
    {"GET", "/v1/sandboxes/{id}/processes/{process}/output", stream_output, "Stream its output",
     200, kJsonLines, nullptr, form_of<OutputQuery>},
    {"POST", "/v1/sandboxes/{id}/processes/{process}/stdin", write_input, "Write to its input", 204,
     "", nullptr, form_of<InputQuery>, kOctets},
    {"POST", "/v1/sandboxes/{id}/processes/{process}/signal", send_signal,
     "Signal its process group", 204, "", form_of<SignalBody>},
    {"POST", "/v1/sandboxes/{id}/processes/{process}/resize", resize, "Resize its terminal", 204,
     "", form_of<ScreenBody>},
};

}  // namespace

std::span<const Route> process_routes() { return kProcessRoutes; }

}  // namespace dsec::api::v1
