#include "cli/entry_text.h"

#include <algorithm>

#include "cli/display.h"
#include "cli/network_fields.h"

namespace dsec::cli {
namespace {

constexpr size_t kIndexWidth = 4;
constexpr size_t kKindWidth = 12;

// `request` and `result` are not yet safe to print. The blocks are.
struct Summary {
  std::string request, result, blocks;
};

std::string json_at(const json::object& object, std::string_view name) {
  const json::value* value = object.if_contains(name);
  return value != nullptr ? to_text(*value) : "";
}

// " (name=value name=value)" of the fields that are not named.
std::string other_fields(const json::object& object,
                         std::initializer_list<std::string_view> shown) {
  std::string text;
  for (const auto& field : object) {
    const std::string_view name = field.key();
    if (std::ranges::find(shown, name) == shown.end()) {
      const json::value& value = field.value();
      text += cat(text.empty() ? " (" : " ", name, '=');
      if (value.is_double()) {
        text += cat(value.get_double());
      } else {
        text += value.is_string() ? text_at(object, name) : to_text(value);
      }
    }
  }
  return text.empty() ? "" : text + ')';
}

std::string join(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) {
    const bool is_plain = !word.empty() && word.find_first_of(" \t\n\"'\\") == std::string::npos;
    text += cat(text.empty() ? "" : " ", is_plain ? word : to_text(json::string_view(word)));
  }
  return text;
}

std::string format_outputs(const json::object& result, Length length) {
  return format_block("stdout", bytes_at(result, "stdout"), length) +
         format_block("stderr", bytes_at(result, "stderr"), length);
}

Summary of_program(const LogEntry& entry, const json::object& result, Length length) {
  const json::object& request = entry.request;
  const std::string program =
      request.contains("argv") ? join(texts_at(request, "argv")) : text_at(request, "command");
  Summary summary{std::string(trim(program))};
  if (const size_t newline = summary.request.find('\n'); newline != std::string::npos) {
    summary.request = summary.request.substr(0, newline) + " ...";
    summary.blocks = format_block("script", program, length);
  }
  summary.request +=
      other_fields(request, {"command", "argv", "stdin", "stdin_base64", "keep_output"});
  summary.blocks += format_block("stdin ", bytes_at(request, "stdin"), length);
  if (entry.kind == "start") {
    summary.result = cat("process ", size_at(result, "id"));
    return summary;
  }
  summary.result = cat(format_ending(result), ", ", size_at(result, "wall_ms"), " ms",
                       flag_at(result, "truncated") ? ", output truncated" : "",
                       flag_at(result, "shell_reset") ? ", shell reset" : "");
  summary.blocks += format_outputs(result, length);
  return summary;
}

Summary of_verify(LogEntry entry, const json::object& result, Length length) {
  std::string hidden;
  for (const auto& file : object_at(entry.request, "files")) {
    hidden += cat(std::string_view(file.key()), '\n');
  }
  entry.request.erase("files");
  Summary summary = of_program(entry, result, length);
  std::string dropped;
  for (const std::string& path : texts_at(result, "dropped")) {
    dropped += path + '\n';
  }
  summary.blocks +=
      format_block("hidden", hidden, length) + format_block("dropped", dropped, length);
  return summary;
}

Summary of_create(const json::object& request, const json::object& result, Length length) {
  const std::string parent = text_at(result, "forked_from");
  const std::string rest =
      length == Length::full ? other_fields(request, {"image"}) : std::string();
  const std::string layers =
      length == Length::cut && request.contains("layers")
          ? " + " + format_count(array_at(request, "layers").size(), "layer", "layers")
          : std::string();
  return {cat(text_at(request, "image"), layers, rest),
          parent.empty() ? "" : "forked from " + parent};
}

Summary of_transfer(const json::object& request, const json::object& result, Length length) {
  constexpr size_t kShortHash = 12;
  const std::string hash =
      text_at(result, "sha256").substr(0, length == Length::cut ? kShortHash : std::string::npos);
  return {text_at(request, "path") + other_fields(request, {"path"}),
          cat(format_size(size_at(result, "size_bytes")), ", SHA-256 ", hash,
              flag_at(result, "kept") ? "" : ", not kept")};
}

Summary of_model_call(const json::object& request, const json::object& result, Length length) {
  const std::string version = text_at(result, "policy_version");
  return {text_at(request, "path"),
          cat("status ", size_at(result, "status"), version.empty() ? "" : ", policy " + version),
          format_block("body  ", json_at(request, "body"), length) +
              format_block("answer", json_at(result, "response"), length)};
}

Summary of_device_input(const LogEntry& entry) {
  const json::object& request = entry.request;
  if (entry.kind == "mouse") {
    return {
        cat(size_at(request, "x"), ',', size_at(request, "y"), other_fields(request, {"x", "y"}))};
  }
  if (const auto keys = texts_at(request, "keys"); !keys.empty()) {
    return {join(keys)};
  }
  return {cat('"', bytes_at(request, entry.kind == "console" ? "input" : "text"), '"')};
}

Summary summarise(const LogEntry& entry, Length length) {
  static const json::object none;
  const json::object& request = entry.request;
  const json::object& result = entry.succeeded() ? *entry.result : none;
  const std::string& kind = entry.kind;
  if (kind == "command" || kind == "start") {
    return of_program(entry, result, length);
  }
  if (kind == "verify") {
    return of_verify(entry, result, length);
  }
  if (kind == "create") {
    return of_create(request, result, length);
  }
  if (entry.is_read() || entry.is_write()) {
    return of_transfer(request, result, length);
  }
  if (kind == "exit") {
    return {cat("process ", size_at(request, "process")),
            format_ending(result) + (flag_at(result, "truncated") ? ", output truncated" : ""),
            format_outputs(result, length)};
  }
  if (entry.is_for_process()) {
    return {cat("process ", size_at(request, "process"),
                other_fields(request, {"process", "data_base64", "close"}),
                flag_at(request, "close") ? ", end of input" : ""),
            "", format_block("stdin ", bytes_at(request, "data"), length)};
  }
  if (entry.is_device_input()) {
    return of_device_input(entry);
  }
  if (kind == "screenshot") {
    return {"PNG", format_size(size_at(result, "size_bytes"))};
  }
  if (kind == "memo") {
    return {text_at(request, "name"), "",
            format_block("input ", json_at(request, "input"), length) +
                format_block("value ", json_at(result, "value"), length)};
  }
  if (kind == "model") {
    return of_model_call(request, result, length);
  }
  if (kind == "snapshot" || kind == "checkpoint") {
    return {text_at(request, "name") + other_fields(request, {"name"}),
            std::string(trim(
                cat(format_size(size_at(result, "size_bytes")), ' ', text_at(result, "digest"))))};
  }
  if (kind == "network") {
    return {format_rules(object_at(request, "network_rules"))};
  }
  if (kind == "audit") {
    return {"set-up ends" + other_fields(request, {})};
  }
  if (kind == "rollback") {
    return {text_at(request, "checkpoint")};
  }
  if (kind == "fork") {
    return {format_count(size_at(request, "count"), "copy", "copies") +
                other_fields(request, {"count"}),
            join(texts_at(result, "sandboxes"))};
  }
  if (kind == "pause" || kind == "resume" || kind == "stop") {
    return {text_at(request, "reason")};
  }
  return {to_text(request), to_text(result)};
}

std::string step_and_request(const LogEntry& entry, const Summary& summary, Length length) {
  return cat(entry.step.empty() ? "" : cat('[', format_phrase(entry.step, length), "] "),
             format_phrase(summary.request, length));
}

}  // namespace

std::string format_ending(const json::object& result) {
  const std::string outcome = text_at(result, "outcome");
  return cat(outcome == "exited" ? "" : printable(outcome) + ", ", "exit ",
             number_at(result, "exit_code").value_or(-1));
}

std::string format_entry(const LogEntry& entry, Length length) {
  Summary summary = summarise(entry, length);
  if (!entry.result) {
    summary.result = "no result: it is running, or was cut off";
  } else if (const json::object& error = entry.error(); !error.empty()) {
    summary.result = cat(text_at(error, "fault") == "platform" ? "platform fault " : "error ",
                         text_at(error, "code"), ": ", text_at(error, "message"));
  }
  std::string index = cat(entry.index);
  index.insert(0, kIndexWidth - std::min(kIndexWidth, index.size()), ' ');
  std::string kind = format_phrase(entry.kind, length);
  kind.resize(std::max(kKindWidth, kind.size()), ' ');
  return cat(printable(format_time(entry.at)), "  ", index, "  ", kind, "  ",
             step_and_request(entry, summary, length), summary.result.empty() ? "" : " -> ",
             format_phrase(summary.result, length), '\n', summary.blocks);
}

std::string name_entry(const LogEntry& entry) {
  return cat("entry ", entry.index, ", ", format_phrase(entry.kind, Length::cut), ' ',
             step_and_request(entry, summarise(entry, Length::cut), Length::cut));
}

}  // namespace dsec::cli
