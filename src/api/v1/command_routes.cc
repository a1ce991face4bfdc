// Commands that answer with their result.
#include <algorithm>
#include <cctype>

#include "api/v1/answers.h"
#include "api/v1/command_body.h"
#include "base/crypto.h"

namespace dsec::api::v1 {
namespace {

constexpr uint64_t kLargestInput = 16 * kMiB;
constexpr uint64_t kLargestInputInBase64 = (kLargestInput + 2) / 3 * 4;

bool is_identifier(std::string_view name) {
  const auto is_word = [](char letter) {
    return std::isalnum(static_cast<uint8_t>(letter)) || letter == '_';
  };
  return std::ranges::all_of(name, is_word) && !std::isdigit(static_cast<uint8_t>(name[0]));
}

}  // namespace

Form CommandBody::form() {
  return with({
      {"stdin", &text_input, "Standard input.", {0, kLargestInput}},
      {"stdin_base64", &base64_input, "Standard input, as any bytes.", {0, kLargestInputInBase64}},
      {"shell", &shell, "The name of a persistent shell, made on first use.", kName},
      {"timeout_s", &timeout_s, "Then all that it started is killed.", kTimeout},
      {.name = "clock",
       .target = &clock,
       .help = "With fair, time stalled by the platform does not count.",
       .one_of = "wall fair"},
      {"max_output_bytes", &max_output_bytes, "For each stream.", {0, kLargestOutput}},
  });
}

Result<protocol::Run> translate(CommandBody& body) {
  if (body.text_input.value && body.base64_input.value) {
    return fail(Code::invalid_request, "give either \"stdin\" or \"stdin_base64\"");
  }
  auto input = body.base64_input.value ? from_base64(*body.base64_input.value)
                                       : std::move(body.text_input.value).value_or("");
  if (!input) {
    return fail(Code::invalid_request, "\"stdin_base64\" must be base64, padded and on one line");
  }
  for (const auto& [name, value] : body.env) {
    if (!body.shell.empty() && !is_identifier(name)) {
      return fail(Code::invalid_request, "\"env\" has ", quote(name),
                  ", which a persistent shell cannot set; use letters, digits and _");
    }
  }
  DSEC_TRY(program, body.take_program());
  return protocol::Run{.program = std::move(program),
                       .shell = body.shell,
                       .input = std::move(*input),
                       .timeout_ms = in_millis(body.timeout_s),
                       .max_output_bytes = static_cast<uint64_t>(body.max_output_bytes),
                       .fair = body.clock == "fair"};
}

namespace {

Task<Result<>> run(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  CommandBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(request, translate(body));
  const Step step = call.step(body.step);
  DSEC_CO_TRY(result, co_await call.node.commands().run(sandbox, request, step));
  co_return co_await call.answer(200, to_json(result));
}

constexpr Route kCommandRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/commands", run, "Run a command", 200, "Result",
     form_of<CommandBody>},
};

}  // namespace

std::span<const Route> command_routes() { return kCommandRoutes; }

}  // namespace dsec::api::v1
