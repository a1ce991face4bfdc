// The commands for a VM's console, screen, keyboard and mouse.
#pragma once

#include "cli/commands.h"

namespace dsec::cli {

// For the longest text, behind the resume of a paused VM.
constexpr Duration kTypingPatience = 10min;

// Each of the commands uses a few of these.
struct DeviceOptions {
  std::string sandbox_id, file;
  std::optional<std::string> text, button, action, listen;
  std::optional<int64_t> x, y;
  std::vector<std::string> keys;
  bool follow = false;
};

Result<> console_command(Api& api, const DeviceOptions& options);
Result<> screenshot_command(Api& api, const DeviceOptions& options);
Result<> type_command(Api& api, const DeviceOptions& options);
Result<> mouse_command(Api& api, const DeviceOptions& options);
// Runs until a signal, and gives the code for it.
Result<int> vnc_command(Api& api, const DeviceOptions& options);

}  // namespace dsec::cli
