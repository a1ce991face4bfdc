// dsec fncall.
#include <filesystem>

#include "base/crypto.h"
#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"
#include "cli/network_fields.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestFile = 16 * kMiB;

struct FnCallOptions {
  std::string image;
  std::optional<std::string> source, code, language, input, gpu, gpu_device;
  std::vector<std::string> layers, files, env, node_labels;
  std::optional<std::string> clock;
  std::optional<double> timeout_s, wait_s;
  std::optional<int64_t> memory_limit_mb;
  NetworkOptions network;
  bool json = false;
};

Result<std::string> read_local(const std::string& path) {
  return path == "-" ? read_all(STDIN_FILENO, kLargestFile)
                     : read_file(AT_FDCWD, path, kLargestFile);
}

// The built-in languages have their usual extensions as aliases.
std::string language_of(const FnCallOptions& options) {
  const std::string extension = std::filesystem::path(options.source.value_or("")).extension();
  return options.language.value_or(extension.empty() ? "python" : extension.substr(1));
}

Result<json::object> describe(const FnCallOptions& options) {
  DSEC_TRY(code, options.code ? *options.code : read_local(*options.source));
  if (!is_utf8(code)) {
    return fail(Code::invalid_request, "the code is not UTF-8 text");
  }
  DSEC_TRY(env, parse_env(options.env));
  json::object body{{"image", options.image}, {"language", language_of(options)}, {"code", code}};
  body["env"] = std::move(env);
  body["layers"] = json::array(options.layers.begin(), options.layers.end());
  set_if_given(body, "clock", options.clock);
  set_if_given(body, "timeout_s", options.timeout_s);
  set_if_given(body, "wait_s", options.wait_s);
  set_if_given(body, "memory_limit_mb", options.memory_limit_mb);
  set_if_given(body, "gpu", options.gpu);
  set_if_given(body, "gpu_device", options.gpu_device);
  if (!options.node_labels.empty()) {
    DSEC_TRY(node_labels, parse_pairs(options.node_labels, "--node-label"));
    body["node_labels"] = std::move(node_labels);
  }
  DSEC_CHECK(describe_network(options.network, body));
  if (options.input) {
    DSEC_TRY(input, read_local(*options.input));
    body["stdin_base64"] = to_base64(input);
  }
  json::object files;
  for (const std::string& path : options.files) {
    DSEC_TRY(content, read_local(path));
    files[std::filesystem::path(path).filename().string()] = to_base64(content);
  }
  body["files_base64"] = std::move(files);
  return body;
}

std::string bytes_of(const json::object& result, std::string_view stream) {
  const std::string encoded = text_at(result, cat(stream, "_base64"));
  return encoded.empty() ? text_at(result, stream) : from_base64(encoded).value_or("");
}

Result<> show(const json::object& result) {
  DSEC_CHECK(write_all(STDOUT_FILENO, bytes_of(result, "stdout")));
  DSEC_CHECK(write_all(STDERR_FILENO, bytes_of(result, "stderr")));
  if (flag_at(result, "truncated")) {
    notify("the middle of the output is left out");
  }
  const std::string outcome = text_at(result, "outcome");
  if (text_at(result, "stage") == "compile") {
    notify(cat("the code did not compile", outcome == "exited" ? "" : cat(" (", outcome, ")")));
  } else if (outcome == "timed_out") {
    notify("the call timed out; raise --timeout");
  } else if (outcome == "out_of_memory") {
    notify("the call ran out of memory; raise --memory");
  }
  return {};
}

Result<int> run_fncall(Api& api, const FnCallOptions& options) {
  DSEC_TRY(body, describe(options));
  // The server bounds each wait, and compiling too.
  const Duration patience = from_seconds(options.wait_s.value_or(120)) + 2h;
  DSEC_TRY(
      result,
      api.call(
          {.method = "POST", .path = {"fncalls"}, .json = std::move(body), .patience = patience}));
  DSEC_CHECK(options.json ? print(to_text(result) + "\n") : show(result));
  return static_cast<int>(number_at(result, "exit_code").value_or(kCouldNotRun));
}

}  // namespace

std::vector<Command> fncall_grammar(Arguments& to) {
  const auto options = std::make_shared<FnCallOptions>();
  std::vector<Parameter> parameters = {
      {"IMAGE", &options->image, "", "NAME or NAME@DIGEST"},
      {"FILE", &options->source, "", "The code, or - for standard input"},
      {"-c,--code", &options->code, "TEXT", "The code, in place of FILE"},
      {"-l,--language", &options->language, "NAME", "Default: by FILE's extension, else python"},
      {"-i,--input", &options->input, "FILE", "Its standard input; - passes yours on"},
      {"-f,--file", &options->files, "FILE", "Put a copy beside the code"},
      {"--layer", &options->layers, "NAME", "Stack a layer on the image; later ones go on top"},
      {"-e,--env", &options->env, "NAME[=VALUE]", "Set a variable, or pass yours on"},
      {"-m,--memory", &options->memory_limit_mb, "MB", "Hard limit on memory"},
      {"--timeout", &options->timeout_s, "SECONDS", "Kill it after this long; default 10"},
      {"--clock", &options->clock, "CLOCK", "fair (default) or wall"},
      {"--wait", &options->wait_s, "SECONDS", "How long to wait for a turn", {{0, 86400}}},
      {"--gpu", &options->gpu, "USE", "exclusive or shared"},
      {"--gpu-device", &options->gpu_device, "NAME", "Which GPU; default any"},
      {"--node-label", &options->node_labels, "NAME=VALUE", "Only on a node with this label"},
      {"--json", &options->json, "", "Print the result as JSON"},
  };
  const auto misuse = [options]() -> const char* {
    if (options->source.has_value() == options->code.has_value()) {
      return "give either FILE or --code";
    }
    const bool both = options->source == "-" && options->input == "-";
    return both ? "the code and its input cannot both be standard input" : nullptr;
  };
  const auto run = [options](Api& api) { return run_fncall(api, *options); };
  return {{"fncall", "Run a short program in a warm worker",
           joined(std::move(parameters), rule_parameters(options->network)), with_server(to, run),
           misuse, kCouldNotRun}};
}

}  // namespace dsec::cli
