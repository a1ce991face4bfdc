// dsec verify.
#include "base/crypto.h"
#include "cli/display.h"
#include "cli/entry_text.h"
#include "cli/grammar.h"
#include "cli/image_calls.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestHiddenFile = 16 * kMiB;

struct VerifyOptions {
  std::optional<std::string> base, input, step, clock;
  std::vector<std::string> keep, restore, layers, files, collect;
  std::optional<double> wait_s;
  bool keep_nothing = false;
  bool join_network = false;
  bool json = false;
};

// The sandbox's path, and the local one.
using Transfer = std::pair<std::string, std::string>;

Result<std::vector<Transfer>> parse_transfers(const std::vector<std::string>& arguments,
                                              std::string_view flag) {
  std::vector<Transfer> transfers;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == argument.size()) {
      return fail(Code::invalid_request, flag, " takes PATH=LOCAL, not ", quote(argument));
    }
    transfers.emplace_back(argument.substr(0, equals), argument.substr(equals + 1));
  }
  return transfers;
}

Result<json::object> describe_verify(const VerifyOptions& options, const ProcessOptions& process) {
  const auto list = [](const auto& texts) { return json::array(texts.begin(), texts.end()); };
  DSEC_TRY(env, parse_env(process.env));
  DSEC_TRY(files, parse_transfers(options.files, "--file"));
  json::object hidden;
  for (const auto& [path, local] : files) {
    DSEC_TRY(text, read_file(AT_FDCWD, local, kLargestHiddenFile));
    if (!is_utf8(text) || text.find('\0') != std::string::npos) {
      return fail(Code::invalid_request, quote(local), " is not UTF-8 text; put it in a layer");
    }
    hidden[path] = text;
  }
  json::object body{
      {"argv", list(process.argv)},           {"keep", list(options.keep)},
      {"restore", list(options.restore)},     {"layers", list(options.layers)},
      {"files", std::move(hidden)},           {"env", std::move(env)},
      {"join_network", options.join_network}, {"step", options.step.value_or(unique_name())}};
  set_if_given(body, "base", options.base);
  set_if_given(body, "cwd", process.cwd);
  set_if_given(body, "user", process.user);
  set_if_given(body, "timeout_s", process.timeout_s);
  set_if_given(body, "clock", options.clock);
  set_if_given(body, "wait_s", options.wait_s);
  if (options.input) {
    DSEC_TRY(input, options.input == "-" ? read_all(STDIN_FILENO, kLargestHiddenFile)
                                         : read_file(AT_FDCWD, *options.input, kLargestHiddenFile));
    body["stdin_base64"] = to_base64(input);
  }
  return body;
}

Result<> show_verified(const json::object& result) {
  constexpr size_t kMostShown = 20;
  DSEC_CHECK(write_all(STDOUT_FILENO, bytes_at(result, "stdout")));
  DSEC_CHECK(write_all(STDERR_FILENO, bytes_at(result, "stderr")));
  if (flag_at(result, "truncated")) {
    notify("the middle of the output is left out");
  }
  if (text_at(result, "outcome") != "exited") {
    notify("the tests ended with " + format_ending(result));
  }
  const std::vector<std::string> dropped = texts_at(result, "dropped");
  for (size_t index = 0; index < std::min(dropped.size(), kMostShown); ++index) {
    notify("dropped " + quote(dropped[index]));
  }
  if (dropped.size() > kMostShown) {
    notify(cat("dropped ", flag_at(result, "dropped_truncated") ? "over " : "",
               dropped.size() - kMostShown, " more; see --json"));
  }
  return {};
}

// A report from an earlier run must not pass for this one's, so a missing file is left empty.
Result<> save_collected(const json::object& result, const Transfer& wanted, const Fd& file) {
  const std::string& path = wanted.first;
  if (const json::object& missing = object_at(result, "uncollected"); missing.contains(path)) {
    notify(cat(quote(path), " was not collected: ", text_at(missing, path)));
  }
  const std::string exact = text_at(object_at(result, "collected_base64"), path);
  return write_all(file.get(), exact.empty() ? text_at(object_at(result, "collected"), path)
                                             : from_base64(exact).value_or(""));
}

Result<int> run_verify(Api& api, const Arguments& arguments, const VerifyOptions& options) {
  DSEC_TRY(body, describe_verify(options, arguments.process));
  DSEC_TRY(wanted, parse_transfers(options.collect, "--collect"));
  json::array& collect = body["collect"].emplace_array();
  std::vector<Fd> files;
  for (const auto& [path, local] : wanted) {
    collect.emplace_back(path);
    DSEC_TRY(file, open_at(AT_FDCWD, local, O_WRONLY | O_CREAT | O_TRUNC, 0666));
    files.push_back(std::move(file));
  }
  const double longest_s = std::clamp(arguments.process.timeout_s.value_or(0), 0.0, 30.0 * 86400);
  DSEC_TRY(result, api.call({.method = "POST",
                             .path = {"sandboxes", arguments.sandbox_id, "verify"},
                             .json = std::move(body),
                             .patience = kImagePatience + 2h +
                                         from_seconds(longest_s + options.wait_s.value_or(0))}));
  DSEC_CHECK(options.json ? print(to_text(result) + "\n") : show_verified(result));
  for (size_t index = 0; index < wanted.size(); ++index) {
    DSEC_CHECK(save_collected(result, wanted[index], files[index]));
  }
  return static_cast<int>(number_at(result, "exit_code").value_or(kCouldNotRun));
}

}  // namespace

std::vector<Command> verify_grammar(Arguments& to) {
  const auto options = std::make_shared<VerifyOptions>();
  std::vector<Parameter> parameters = {
      {"ID", &to.sandbox_id, "", "The agent's sandbox"},
      {"-k,--keep", &options->keep, "PATH", "Take this as the agent left it"},
      {"--keep-nothing", &options->keep_nothing, "", "In place of --keep", {}, "--keep"},
      {"--restore", &options->restore, "GLOB", "Put these back as the base has them"},
      {"--base", &options->base, "NAME", "A snapshot from after the set-up"},
      {"--layer", &options->layers, "NAME", "Add a hidden layer"},
      {"-f,--file", &options->files, "PATH=LOCAL", "Add a hidden text file"},
      {"--collect", &options->collect, "PATH=LOCAL", "Save a file that the tests wrote"},
      {"--join-network", &options->join_network, "", "Share the agent's network"},
      {"-i,--input", &options->input, "FILE", "The tests' standard input; - passes yours on"},
      {"-e,--env", &to.process.env, "NAME[=VALUE]", "Set a variable, or pass yours on"},
      {"-w,--workdir", &to.process.cwd, "DIR", "Start in this folder"},
      {"-u,--user", &to.process.user, "USER[:GROUP]", "Run as this user"},
      {"--clock", &options->clock, "CLOCK", "fair (default) or wall"},
      {"--timeout", &to.process.timeout_s, "SECONDS", "Kill the tests after this; default 600"},
      {"--wait", &options->wait_s, "SECONDS", "How long to wait for room", {{0, 86400}}},
      {"--step", &options->step, "NAME", "The same step gives the first answer again"},
      {"--json", &options->json, "", "Print the result as JSON"},
  };
  const auto run = [&to, options](Api& api) -> Result<int> {
    if (options->keep.empty() && !options->keep_nothing) {
      return fail(Code::invalid_request, "name the agent's work with --keep PATH, or give ",
                  "--keep-nothing");
    }
    return run_verify(api, to, *options);
  };
  return {{"verify", "Test an agent's work in a sealed sandbox: verify ID -k PATH -- COMMAND...",
           std::move(parameters), with_server(to, run)}};
}

}  // namespace dsec::cli
