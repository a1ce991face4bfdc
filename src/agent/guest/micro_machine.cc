#include "agent/guest/micro_machine.h"

#include <linux/blkpg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "agent/guest/guest.h"
#include "agent/guest/modules.h"
#include "agent/protocol/startup.h"
#include "os/devices.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

Result<> mount_at(const char* type, const std::string& target, const std::string& options = {}) {
  DSEC_CHECK(make_directories(AT_FDCWD, target, 0755));
  return mount_new(type, type, target, 0, options);
}

Result<> mount_kernel_files() {
  DSEC_CHECK(mount_at("proc", "/proc"));
  DSEC_CHECK(mount_at("sysfs", "/sys"));
  DSEC_CHECK(mount_at("cgroup2", "/sys/fs/cgroup"));
  DSEC_CHECK(mount_at("devtmpfs", "/dev"));
  DSEC_TRY(dev, open_directory(AT_FDCWD, "/dev"));
  unlink("/dev/ptmx");
  // Opening one of these loads its module.
  const DeviceNode on_demand[] = {
      {"fuse", 10, 229}, {"net/tun", 10, 200}, {"loop-control", 10, 237}};
  DSEC_CHECK(fill_dev(dev.get(), on_demand));
  return mount_at("devpts", "/dev/pts", "ptmxmode=0666,mode=0620,gid=5,max=256");
}

Result<> wait_for_device(const std::string& path) {
  for (const Deadline deadline = after(60s); access(path.c_str(), F_OK) < 0; usleep(2000)) {
    if (Clock::now() > deadline) {
      return fail(Code::internal, path, " did not appear");
    }
  }
  return {};
}

bool has_pmem() {
  constexpr std::string_view kPmem = "0x001b";
  const auto bus = open_directory(AT_FDCWD, "/sys/bus/virtio/devices");
  const auto names = bus.and_then([](const Fd& fd) { return list_directory(fd.get()); });
  for (const std::string& name : names.value_or(std::vector<std::string>{})) {
    if (trim(read_file(bus->get(), name + "/device").value_or("")) == kPmem) {
      return true;
    }
  }
  return false;
}

Result<std::string> add_partition(const protocol::Extent& extent, int number) {
  DSEC_TRY(device, open_at(AT_FDCWD, "/dev/pmem0", O_RDONLY));
  blkpg_partition partition{.start = static_cast<long long>(extent.offset),
                            .length = static_cast<long long>(extent.size),
                            .pno = number};
  blkpg_ioctl_arg change{BLKPG_ADD_PARTITION, 0, sizeof partition, &partition};
  DSEC_SYS(ioctl(device.get(), BLKPG, &change), "add partition ", number);
  return cat("pmem0p", number);
}

// Docker's overlays cannot lie on the root's, so its folder comes straight from the disk.
Result<> give_docker_a_disk() {
  const std::string source = kOwnDiskFolder + "/docker";
  for (const char* name : {"docker", "containerd"}) {
    const std::string target = cat(kRootFolder, "/var/lib/", name);
    DSEC_CHECK(make_directories(AT_FDCWD, cat(source, "/", name), 0710));
    DSEC_CHECK(make_directories(AT_FDCWD, target, 0710));
    DSEC_CHECK(bind_mount(cat(source, "/", name), target));
  }
  return {};
}

bool has_docker() {
  for (const char* folder : {"/usr/bin", "/usr/sbin", "/usr/local/bin"}) {
    if (struct stat status{}; lstat(cat(kRootFolder, folder, "/dockerd").c_str(), &status) == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace

Result<> start_micro_machine() {
  DSEC_CHECK(mount_kernel_files());
  for (const char* name :
       {"virtio_pci", "virtio_console", "virtio_blk", "virtio_net", "erofs", "overlay"}) {
    DSEC_CHECK(load_module(name));
  }
  std::ignore = load_module("virtio_balloon");  // Without it, freed memory is not given back.
  if (has_pmem()) {
    DSEC_CHECK(load_module("nd_pmem"));
    DSEC_CHECK(load_module("virtio_pmem"));
    DSEC_CHECK(wait_for_device("/dev/pmem0"));
  }
  DSEC_SYS(sethostname(protocol::kHostName.data(), protocol::kHostName.size()), "set host name");
  DSEC_CHECK(start_loopback());
  for (const std::string& folder : {kOwnDiskFolder, kRootFolder, cat("/private"), cat("/layers")}) {
    DSEC_CHECK(make_directories(AT_FDCWD, folder, 0755));
  }
  const rlimit descriptors{65536, 1 << 20};
  setrlimit(RLIMIT_NOFILE, &descriptors);
  return make_skeleton("/layers/0");
}

Result<Disks> find_disks() {
  DSEC_CHECK(write_setting(AT_FDCWD, "/sys/bus/pci/rescan", "1"));
  DSEC_TRY(all, open_directory(AT_FDCWD, "/sys/block"));
  DSEC_TRY(names, list_directory(all.get()));
  Disks disks;
  for (const std::string& name : names) {
    disks[read_file(all.get(), name + "/serial").value_or("")] = name;
  }
  return disks;
}

Result<> mount_root(const protocol::Boot& request) {
  DSEC_TRY(disks, find_disks());
  const std::string own = disks[std::string(protocol::kOwnDisk)];
  DSEC_CHECK(mount_new("ext4", "/dev/" + own, kOwnDiskFolder, MS_NOATIME,
                       "noinit_itable,discard,nobarrier,no_prefetch_block_bitmaps"));
  DSEC_CHECK(make_directories(AT_FDCWD, kOwnDiskFolder + "/upper", 0755));
  DSEC_CHECK(make_directories(AT_FDCWD, kOwnDiskFolder + "/work", 0755));

  // Short names, so that all fit the page that the options may fill.
  DSEC_SYS(chdir("/layers"), "enter /layers");
  std::string lower = "0";
  for (int number = 1; std::cmp_less_equal(number, request.layers.size()); ++number) {
    DSEC_TRY(device, request.dax ? add_partition(request.layers[number - 1], number)
                                 : disks[cat(protocol::kLayerDisk, number)]);
    DSEC_CHECK(make_directories(AT_FDCWD, cat(number), 0755));
    DSEC_CHECK(mount_new("erofs", "/dev/" + device, cat(number), MS_RDONLY,
                         request.dax ? "dax=always" : ""));
    lower += cat(':', number);
  }
  return mount_new(
      "overlay", "overlay", kRootFolder, 0,
      cat("lowerdir=", lower, ",upperdir=", kOwnDiskFolder, "/upper,workdir=", kOwnDiskFolder,
          "/work,volatile,redirect_dir=on,metacopy=off,index=off,xino=off"));
}

Result<PrivateFiles> enter_root(const protocol::Boot& request) {
  DSEC_CHECK(mount_new("proc", "proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC));
  DSEC_TRY(files, mount_private_files(request.memory_bytes));
  for (const char* name : {"/proc", "/sys", "/dev"}) {
    DSEC_CHECK(bind_mount(name, kRootFolder + name));
  }
  if (has_docker()) {
    std::ignore = give_docker_a_disk();
  }
  // The initial root cannot be pivoted away from, so the new one goes on top of it.
  DSEC_SYS(chdir(kRootFolder.c_str()), "enter the root");
  DSEC_SYS(mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
  DSEC_SYS(chroot("."), "change root");
  return std::move(files);
}

}  // namespace dsec::agent
