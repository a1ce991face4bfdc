#include "cli/replay/verdict.h"

#include <algorithm>

#include "cli/entry_text.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kSkippedKinds[] = {"memo",   "model", "snapshot",   "fork", "pause",
                                              "resume", "stop",  "screenshot", "audit"};

// Others depend on what the log lacks: an upload's content, the load, a checkpoint's deletion.
bool would_fail_again(const LogEntry& entry) {
  const auto code = code_named(text_at(entry.error(), "code"));
  if (entry.kind == "checkpoint" || entry.kind == "rollback") {
    return false;
  }
  // A transfer that its client broke off has the same code as one with a bad path.
  if (text_at(entry.error(), "message").starts_with("the client ")) {
    return false;
  }
  return code == Code::invalid_request || code == Code::forbidden ||
         (code == Code::not_found && !entry.is_for_process());
}

// A verify's list of paths, or its files.
std::string lines_of(const json::object& result, std::string_view field) {
  std::string lines;
  for (const std::string& path : texts_at(result, field)) {
    lines += path + '\n';
  }
  const json::object& files = object_at(result, field);
  for (const auto& file : files) {
    lines += cat(std::string_view(file.key()), ":\n", text_at(files, file.key()), '\n');
  }
  return lines;
}

std::string describe_error(std::string_view code, std::string_view message) {
  return format_phrase(cat("error ", code, ": ", message), Length::cut);
}

}  // namespace

Result<Treatment> treatment_of(const LogEntry& entry) {
  const std::string& kind = entry.kind;
  if (std::ranges::count(kSkippedKinds, kind) > 0) {
    return Treatment::skip;
  }
  const bool is_known = kind == "create" || kind == "command" || kind == "start" ||
                        kind == "verify" || kind == "checkpoint" || kind == "rollback" ||
                        kind == "network" || entry.is_for_process() || entry.is_read() ||
                        entry.is_write() || entry.is_device_input();
  if (!is_known) {
    return fail(Code::unsupported, "this dsec cannot replay an entry of the kind ", quote(kind),
                "; upgrade it");
  }
  if (entry.succeeded()) {
    return Treatment::compare;
  }
  if (text_at(entry.error(), "executed") == "no") {
    return would_fail_again(entry) ? Treatment::compare : Treatment::skip;
  }
  const bool is_sealed = kind == "verify" && !flag_at(entry.request, "join_network");
  if (entry.is_read() || kind == "exit" || is_sealed) {
    return Treatment::skip;
  }
  return entry.is_write() ? Treatment::lost : Treatment::attempt;
}

bool is_doing_of_sandbox(Code code) {
  return code == Code::invalid_request || code == Code::forbidden || code == Code::not_found ||
         code == Code::disk_limit_exceeded || code == Code::transfer_interrupted ||
         code == Code::quota_exceeded;
}

Difference differing(std::string_view what, std::string_view logged, std::string_view replayed) {
  return logged == replayed ? "" : cat(what, ":\n    - ", logged, "\n    + ", replayed, '\n');
}

Difference compare_errors(const LogEntry& entry, const std::optional<Error>& refusal) {
  const std::string logged = text_at(entry.error(), "code");
  const std::string_view replayed = refusal ? traits(refusal->code).name : "";
  if (logged == replayed) {
    return {};
  }
  return differing(
      "result",
      logged.empty() ? "no error" : describe_error(logged, text_at(entry.error(), "message")),
      refusal ? describe_error(replayed, refusal->message) : "no error");
}

Difference compare_results(const json::object& logged, const json::object& replayed) {
  Difference difference = differing("outcome", format_ending(logged), format_ending(replayed));
  for (const std::string_view stream : {"stdout", "stderr"}) {
    const std::string diff = format_diff(bytes_at(logged, stream), bytes_at(replayed, stream));
    difference += diff.empty() ? "" : cat(stream, ":\n", diff);
  }
  for (const std::string_view field : {"dropped", "collected"}) {
    const std::string diff = format_diff(lines_of(logged, field), lines_of(replayed, field));
    difference += diff.empty() ? "" : cat(field, ":\n", diff);
  }
  return difference;
}

}  // namespace dsec::cli
