#include "base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace dsec {

void write_log(Severity severity, std::string_view line) {
  static const auto logger = [] {
    auto made = spdlog::stderr_color_mt("dsec");
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    return made;
  }();
  logger->log(severity == Severity::info ? spdlog::level::info : spdlog::level::warn, line);
}

}  // namespace dsec
