// A VM's console, screen, keyboard and mouse.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/device_names.h"
#include "api/v1/routes.h"
#include "async/splice.h"
#include "base/crypto.h"

namespace dsec::api::v1 {
namespace {

constexpr std::string_view kPng = "image/png";
constexpr Range kInputSize{1, 4096};

struct ConsoleQuery {
  int64_t offset = 0;

  Form form() { return {{"offset", &offset, "The last answer's next_offset.", {0, 1e15}}}; }
};

Task<Result<>> read_console(Call& call) {
  ConsoleQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(console, Devices::read_console(sandbox, static_cast<uint64_t>(query.offset)));
  json::object answer;
  answer["output"] = text(console.bytes);
  if (!is_utf8(console.bytes)) {
    answer["output_base64"] = to_base64(console.bytes);
  }
  answer["offset"] = console.offset;
  answer["next_offset"] = console.offset + console.bytes.size();
  co_return co_await call.answer(200, std::move(answer));
}

struct ConsoleBody {
  Bytes input;
  std::string step;

  Form form() {
    return {{"input", &input, "As if typed.", kInputSize, kRequired}, step_field(step)};
  }
};

Task<Result<>> write_console(Call& call) {
  ConsoleBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(body.step);
  const std::string input = body.input.value.value_or("");
  DSEC_CO_TRY(sent, co_await call.node.devices().write_console(sandbox, input, step));
  co_return co_await call.answer_empty(sent.replayed);
}

struct ScreenshotQuery {
  std::string step;

  Form form() { return {step_field(step)}; }
};

Task<Result<>> screenshot(Call& call) {
  ScreenshotQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(query.step);
  DSEC_CO_TRY(taken, co_await call.node.devices().screenshot(sandbox, step));
  const http::Head head = head_of(200, kPng, taken.replayed);
  co_return co_await call.exchange.respond(head, taken.bytes);
}

struct KeyboardBody {
  Typing typing;
  std::string step;

  Form form() {
    return {{"text", &typing.text, "ASCII, typed on a US keyboard.", kInputSize},
            {"keys", &typing.keys, "In place of text: up to 256, such as ctrl+c.", kInputSize},
            step_field(step)};
  }
};

Task<Result<>> type(Call& call) {
  constexpr size_t kMostKeys = 256;
  KeyboardBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  if (body.typing.text.empty() == body.typing.keys.empty() || body.typing.keys.size() > kMostKeys) {
    co_return fail(Code::invalid_request, "give either \"text\" or up to ", kMostKeys, " \"keys\"");
  }
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(body.step);
  DSEC_CO_TRY(sent, co_await call.node.devices().type(sandbox, body.typing, step));
  co_return co_await call.answer_empty(sent.replayed);
}

struct MouseBody {
  int64_t x = 0;
  int64_t y = 0;
  std::string button = "none";
  std::string action = "click";
  std::string step;

  Form form() {
    return {{"x", &x, "Pixels from the left.", {0, 16384}, kRequired},
            {"y", &y, "Pixels from the top.", {0, 16384}, kRequired},
            {.name = "button", .target = &button, .help = "None only moves.", .one_of = kButtons},
            {.name = "action", .target = &action, .help = "Of the button.", .one_of = kGestures},
            step_field(step)};
  }
};

Task<Result<>> point(Call& call) {
  MouseBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Pointing pointing{static_cast<uint32_t>(body.x), static_cast<uint32_t>(body.y),
                          value_named<Button>(kButtons, body.button),
                          value_named<Gesture>(kGestures, body.action)};
  const Step step = call.step(body.step);
  DSEC_CO_TRY(sent, co_await call.node.devices().point(sandbox, pointing, step));
  co_return co_await call.answer_empty(sent.replayed);
}

Task<Result<>> serve_vnc(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  if (!http::equal_ignoring_case(call.exchange.header("Upgrade"), "rfb")) {
    co_return fail(Code::invalid_request, "send the header \"Upgrade: rfb\", or run \"dsec vnc ",
                   sandbox->record.id, "\" and point a viewer at the port that it prints");
  }
  DSEC_CO_TRY(screen, co_await call.node.devices().open_vnc(sandbox));
  const http::Fields no_headers;
  DSEC_CO_TRY(viewer, co_await call.exchange.switch_protocols("rfb", no_headers));
  const Busy busy(sandbox);
  co_await splice_streams(std::move(viewer), std::move(screen));
  co_return ok();
}

constexpr Route kDeviceRoutes[] = {
    {"GET", "/v1/sandboxes/{id}/console", read_console, "Read a VM's serial console", 200,
     "Console", nullptr, form_of<ConsoleQuery>},
    {"POST", "/v1/sandboxes/{id}/console", write_console, "Write to a VM's serial console", 204, "",
     form_of<ConsoleBody>},
    {"GET", "/v1/sandboxes/{id}/screenshot", screenshot, "Take a picture of a full VM's screen",
     200, kPng, nullptr, form_of<ScreenshotQuery>},
    {"POST", "/v1/sandboxes/{id}/keyboard", type, "Type on a full VM's keyboard", 204, "",
     form_of<KeyboardBody>},
    {"POST", "/v1/sandboxes/{id}/mouse", point, "Move and click a full VM's mouse", 204, "",
     form_of<MouseBody>},
    {"GET", "/v1/sandboxes/{id}/vnc", serve_vnc, "Switch to VNC, given \"Upgrade: rfb\"", 101},
};

}  // namespace

std::span<const Route> device_routes() { return kDeviceRoutes; }

}  // namespace dsec::api::v1
