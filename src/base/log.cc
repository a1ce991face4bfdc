#include "base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/log_events.h"

namespace dsec {
namespace {

LogFormat chosen_format = LogFormat::text;

spdlog::logger& logger() {
  static const auto made = [] {
    auto fresh = spdlog::stderr_color_mt("dsec");
    fresh->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    return fresh;
  }();
  return *made;
}

std::string as_json_string(std::string_view bytes) {
  std::string quoted = "\"";
  for (const char letter : to_utf8(bytes)) {
    if (static_cast<uint8_t>(letter) < ' ' || letter == '\x7f') {
      quoted += "\\u00" + to_hex({&letter, 1});
    } else if (letter == '"' || letter == '\\') {
      quoted += {'\\', letter};
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

bool is_one_word(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) {
    return letter > ' ' && letter <= '~' && letter != '"' && letter != '=';
  });
}

}  // namespace

void set_log_format(LogFormat format) {
  chosen_format = format;
  if (format == LogFormat::json) {
    logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})",
                         spdlog::pattern_time_type::utc);
  }
}

std::string format_event(LogFormat format, std::string_view message,
                         std::span<const LogField> fields) {
  const bool in_json = format == LogFormat::json;
  std::string line = in_json ? cat("\"message\":", as_json_string(message)) : std::string(message);
  for (const auto& [name, value] : fields) {
    const auto* text = std::get_if<std::string_view>(&value);
    if (text != nullptr && text->empty()) {
      continue;
    }
    line += in_json ? cat(",\"", name, "\":") : cat(' ', name, '=');
    if (text == nullptr) {
      append(line, std::get<double>(value));
    } else {
      line += in_json || !is_one_word(*text) ? as_json_string(*text) : std::string(*text);
    }
  }
  return line;
}

void log_event(Severity severity, std::string_view message, std::span<const LogField> fields) {
  logger().log(severity == Severity::info ? spdlog::level::info : spdlog::level::warn,
               format_event(chosen_format, message, fields));
}

void write_log(Severity severity, std::string_view line) { log_event(severity, line, {}); }

}  // namespace dsec
