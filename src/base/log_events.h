// Lines of the log that have named fields, and the choice between text and JSON.
#pragma once

#include <span>
#include <variant>

#include "base/log.h"

namespace dsec {

enum class LogFormat { text, json };

// Before a second thread starts.
void set_log_format(LogFormat format);

// An empty text leaves the field out.
struct LogField {
  std::string_view name;
  std::variant<std::string_view, double> value;
};

void log_event(Severity severity, std::string_view message, std::span<const LogField> fields);

// What follows a line's time and level. In JSON it is an object's members, without the braces.
std::string format_event(LogFormat format, std::string_view message,
                         std::span<const LogField> fields);

}  // namespace dsec
