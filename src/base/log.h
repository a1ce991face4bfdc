// The server's log, on standard error.
#pragma once

#include "base/text.h"

namespace dsec {

enum class Severity { info, warning };

void write_log(Severity severity, std::string_view line);

template <class... Parts>
void log_info(const Parts&... parts) {
  write_log(Severity::info, cat(parts...));
}

template <class... Parts>
void log_warning(const Parts&... parts) {
  write_log(Severity::warning, cat(parts...));
}

}  // namespace dsec
