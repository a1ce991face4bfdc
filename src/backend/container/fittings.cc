#include "backend/container/fittings.h"

#include "os/mount.h"

namespace dsec::container {

Result<> Fittings::add_host_path(const std::string& source, const std::string& target,
                                 bool writable) {
  DSEC_TRY(copy, clone_mount(source));
  DSEC_CHECK(restrict_mount(
      copy.get(), MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (writable ? 0 : MOUNT_ATTR_RDONLY)));
  mounts.push_back({std::move(copy), target});
  return {};
}

Result<> Fittings::add_devices(std::span<const DeviceNode> nodes) {
  DSEC_TRY(dev, make_dev_mount(nodes));
  mounts.push_back({std::move(dev), "/dev"});
  drives_devices = true;
  return {};
}

}  // namespace dsec::container
