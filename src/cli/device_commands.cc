// dsec console, screenshot, type and mouse.
#include "cli/device_commands.h"

#include "cli/console_text.h"
#include "cli/display.h"
#include "cli/file_stream.h"
#include "cli/interrupts.h"
#include "cli/log_entry.h"

namespace dsec::cli {
namespace {

constexpr Duration kPollInterval = 100ms;

Result<> send_input(Api& api, const std::string& id, const char* device, json::object body) {
  body["step"] = unique_name();
  DSEC_CHECK(api.call({.method = "POST",
                       .path = {"sandboxes", id, device},
                       .json = std::move(body),
                       .patience = kTypingPatience}));
  return {};
}

Result<> print_console(Api& api, const std::string& id, bool follow) {
  const bool on_terminal = isatty(STDOUT_FILENO) == 1;
  ConsoleFilter filter;
  std::optional<uint64_t> offset;
  do {
    const auto page =
        api.call({"GET", {"sandboxes", id, "console"}, {{"offset", cat(offset.value_or(0))}}});
    if (!page && offset && page.error().code == Code::sandbox_stopped) {
      notify(page.error().message);
      return {};
    }
    DSEC_CHECK(page);
    if (const uint64_t start = size_at(*page, "offset"); start > offset.value_or(0)) {
      notify(cat(format_size(start - offset.value_or(0)), " of the console are no longer kept"));
    }
    const std::string bytes = bytes_at(*page, "output");
    DSEC_CHECK(print(on_terminal ? filter.pass(bytes) : bytes));
    offset = size_at(*page, "next_offset");
    if (follow) {
      DSEC_CHECK(pause_for(kPollInterval, api.interrupt()));
    }
  } while (follow);
  return on_terminal ? print("\n") : ok();
}

}  // namespace

Result<> console_command(Api& api, const DeviceOptions& options) {
  if (options.text) {
    json::object body;
    body["input"] = *options.text + '\n';
    DSEC_CHECK(send_input(api, options.sandbox_id, "console", std::move(body)));
  }
  return options.text && !options.follow ? ok()
                                         : print_console(api, options.sandbox_id, options.follow);
}

Result<> screenshot_command(Api& api, const DeviceOptions& options) {
  const bool to_output = options.file == kStandardStream;
  if (to_output && isatty(STDOUT_FILENO) == 1) {
    return fail(Code::invalid_request, "a terminal cannot show a PNG; give a file's name");
  }
  DSEC_CHECK(api.open({.method = "GET",
                       .path = {"sandboxes", options.sandbox_id, "screenshot"},
                       .patience = kTypingPatience}));
  return to_output ? receive_into(api, STDOUT_FILENO, "standard output")
                   : receive_as(api, options.file);
}

Result<> type_command(Api& api, const DeviceOptions& options) {
  if (options.text && !options.text->empty()) {
    json::object body;
    body["text"] = *options.text;
    DSEC_CHECK(send_input(api, options.sandbox_id, "keyboard", std::move(body)));
  }
  if (options.keys.empty()) {
    return {};
  }
  json::object body;
  body["keys"] = json::array(options.keys.begin(), options.keys.end());
  return send_input(api, options.sandbox_id, "keyboard", std::move(body));
}

Result<> mouse_command(Api& api, const DeviceOptions& options) {
  json::object body;
  set_if_given(body, "x", options.x);
  set_if_given(body, "y", options.y);
  set_if_given(body, "button", options.button);
  set_if_given(body, "action", options.action);
  return send_input(api, options.sandbox_id, "mouse", std::move(body));
}

}  // namespace dsec::cli
