// A running QEMU.
#pragma once

#include "backend/vm/monitor.h"

namespace dsec::vm {

// QEMU's own files in a VM's folder, which it sees at kJailedFolder.
const std::string kJailedFolder = "/vm";
const std::string kMonitorSocket = "monitor.sock";
const std::string kMonitorLog = "qemu.log";
const std::string kMemoryPlan = "memory.plan";
const std::string kScreenFile = "screen.png";

constexpr std::string_view kCardName = "card";

// The folder must outlive it.
Result<std::shared_ptr<Monitor>> connect_to_qemu(int folder, std::function<void(Fate)> on_end);

}  // namespace dsec::vm
