// The content of a sandbox's /dev.
#pragma once

#include <span>

#include "os/fd.h"

namespace dsec {

// A character device that anyone may open.
struct DeviceNode {
  std::string path;  // Under /dev, without that prefix.
  uint32_t major = 0;
  uint32_t minor = 0;
};

// Fills an empty folder with what every sandbox has, and with `extra`.
Result<> fill_dev(int folder, std::span<const DeviceNode> extra = {});

// The same, as a detached read-only mount.
Result<Fd> make_dev_mount(std::span<const DeviceNode> extra);

}  // namespace dsec
