// Finds in a console's output why its guest may have ended.
#pragma once

#include "base/text.h"

namespace dsec::vm {

// The agent's complaint, or a panic, or else the last line.
inline std::string_view telling_line(std::string_view console) {
  console = trim(console);
  size_t start = console.find("dsec-agent: ");
  start = start != console.npos ? start : console.find("Kernel panic");
  start = start != console.npos ? start : console.rfind('\n') + 1;
  return trim(console.substr(start, console.find('\n', start) - start));
}

}  // namespace dsec::vm
