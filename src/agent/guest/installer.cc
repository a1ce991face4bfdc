#include "agent/guest/installer.h"

#include <sys/stat.h>

#include <algorithm>

#include "agent/guest/micro_machine.h"
#include "os/file.h"
#include "os/mount.h"

namespace dsec::agent {
namespace {

const std::string kTarget = "/disk";

constexpr std::string_view kUnit = R"([Unit]
Description=dsec agent
ConditionVirtualization=vm

[Service]
ExecStart=/usr/local/sbin/dsec-agent guest
StandardError=journal+console
KillSignal=SIGKILL
Delegate=yes
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=65536
)";

// A disk that BIOS can start has code in its first sector.
Result<bool> needs_uefi(const std::string& disk) {
  constexpr size_t kCodeBytes = 440;
  DSEC_TRY(device, open_at(AT_FDCWD, "/dev/" + disk, O_RDONLY));
  char code[kCodeBytes] = {};
  DSEC_CHECK(read_up_to(device.get(), code, sizeof code));
  return std::ranges::count(code, '\0') == kCodeBytes;
}

Result<> install(const std::string& program) {
  const std::string units = "/etc/systemd/system";
  const std::string link = units + "/multi-user.target.wants/dsec-agent.service";
  DSEC_CHECK(make_directories(AT_FDCWD, "/usr/local/sbin", 0755));
  DSEC_CHECK(make_directories(AT_FDCWD, units + "/multi-user.target.wants", 0755));
  DSEC_CHECK(replace_file(AT_FDCWD, "/usr/local/sbin/dsec-agent", program, 0755));
  DSEC_CHECK(replace_file(AT_FDCWD, units + "/dsec-agent.service", kUnit, 0644));
  unlink(link.c_str());
  DSEC_SYS(symlink("../dsec-agent.service", link.c_str()), "enable the agent's unit");
  return {};
}

// The disk is the root meanwhile, so that its links mean what they will when it runs.
Result<> examine(const std::string& program, protocol::Inspected& found) {
  DSEC_TRY(own_root, open_directory(AT_FDCWD, "/"));
  DSEC_SYS(chroot(kTarget.c_str()) | chdir("/"), "enter the disk");
  const auto has = [](const char* path) { return access(path, F_OK) == 0; };
  found.has_linux = found.has_linux || has("/etc/os-release");
  Result<> installed;
  if (!program.empty() && has("/etc/systemd") && has("/lib/systemd/systemd")) {
    installed = install(program);
    found.has_agent = installed.has_value();
  }
  DSEC_SYS(fchdir(own_root.get()) | chroot("."), "leave the disk");
  if (!installed) {
    return fail(Code::invalid_request,
                "the agent cannot be put on this disk: ", installed.error().message,
                "; make room on it, or set \"agent\" to false");
  }
  return {};
}

// By its magic number, since trying each would load every module.
const char* file_system_on(const std::string& device) {
  struct Magic {
    const char* type;
    off_t offset;
    std::string_view bytes;
  };
  constexpr Magic kMagics[] = {
      {"xfs", 0, "XFSB"}, {"btrfs", 0x10040, "_BHRfS_M"}, {"ext4", 0x438, "\x53\xef"}};
  const Fd file = open_at(AT_FDCWD, device, O_RDONLY).value_or(Fd());
  for (const auto& [type, offset, bytes] : kMagics) {
    std::string there(bytes.size(), '\0');
    if (pread(file.get(), there.data(), there.size(), offset) > 0 && there == bytes) {
      return type;
    }
  }
  return nullptr;
}

}  // namespace

Result<protocol::Inspected> inspect_disk(const protocol::Inspect& request) {
  DSEC_TRY(disks, find_disks());
  const std::string disk = disks[std::string(protocol::kOwnDisk)];
  DSEC_TRY(uefi, needs_uefi(disk));
  DSEC_TRY(program, request.install_agent ? read_file(AT_FDCWD, "/init") : std::string());
  DSEC_TRY(dev, open_directory(AT_FDCWD, "/dev"));
  DSEC_TRY(names, list_directory(dev.get()));
  std::ranges::sort(names);
  protocol::Inspected found{.needs_uefi = uefi};
  for (const std::string& name : names) {
    const char* type = name.starts_with(disk) ? file_system_on("/dev/" + name) : nullptr;
    if (type != nullptr && !found.has_agent &&
        mount_new(type, "/dev/" + name, kTarget, program.empty() ? MS_RDONLY : 0)) {
      const auto examined = examine(program, found);
      DSEC_SYS(umount(kTarget.c_str()), "unmount ", name);
      DSEC_CHECK(examined);
    }
  }
  return found;
}

}  // namespace dsec::agent
