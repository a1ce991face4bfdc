#include "agent/runtime/furnishing.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "agent/protocol/startup.h"
#include "os/file.h"
#include "os/mount.h"

namespace dsec::agent {

Result<> make_skeleton(const std::string& root) {
  for (const char* folder : {"proc", "dev", "sys", "etc"}) {
    DSEC_CHECK(make_directories(AT_FDCWD, cat(root, "/", folder), 0755));
  }
  const std::pair<const char*, std::string> files[] = {
      {"hostname", cat(protocol::kHostName, "\n")},
      {"hosts", cat("127.0.0.1\tlocalhost\n127.0.1.1\t", protocol::kHostName,
                    "\n::1\tlocalhost ip6-localhost ip6-loopback\n")},
      // The gateway, which a sandbox without a network has no route to.
      {"resolv.conf", "nameserver 198.18.0.1\n"},
  };
  for (const auto& [name, text] : files) {
    const std::string path = cat(root, "/etc/", name);
    if (access(path.c_str(), F_OK) < 0) {
      DSEC_CHECK(replace_file(AT_FDCWD, path, text, 0644));
    }
  }
  return {};
}

Result<> start_loopback(std::string_view proc) {
  DSEC_TRY(handle, own_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", 3);
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  DSEC_SYS(ioctl(handle.get(), SIOCSIFFLAGS, &request), "bring up lo");
  DSEC_CHECK(write_setting(AT_FDCWD, cat(proc, "/sys/net/ipv4/ping_group_range"), "0 65535"));
  return write_setting(AT_FDCWD, cat(proc, "/sys/net/ipv4/ip_unprivileged_port_start"), "0");
}

Result<Fd> cover_file(const std::string& target, const std::string& name, std::string_view text) {
  DSEC_TRY(file, open_at(AT_FDCWD, name, O_RDWR | O_CREAT, 0444));
  DSEC_CHECK(write_all(file.get(), text));
  DSEC_CHECK(bind_mount(name, target));
  DSEC_CHECK(make_read_only(target));
  return std::move(file);
}

// Every superblock costs every memory cgroup of the machine a little, so one tmpfs serves all.
// It gets half the memory, so that a full /dev/shm leaves room for the command that empties it.
Result<PrivateFiles> mount_private_files(uint64_t memory_bytes) {
  const uint64_t size = memory_bytes / 2;
  DSEC_CHECK(mount_new("tmpfs", "shm", "/private", MS_NOSUID | MS_NODEV,
                       cat("mode=711,size=", size, ",nr_inodes=", size / 4096)));
  DSEC_SYS(mkdir("/private/shm", 0), "make shm");
  DSEC_SYS(chmod("/private/shm", 01777), "open up shm");
  DSEC_CHECK(bind_mount("/private/shm", "/dev/shm"));
  DSEC_TRY(shells, ensure_directory(AT_FDCWD, "/private/shells", 0711));
  DSEC_TRY(meminfo, cover_file("/proc/meminfo", "/private/meminfo", ""));
  return PrivateFiles{std::move(meminfo), std::move(shells)};
}

Result<User> complete_image(const std::string& user, const std::string& workdir) {
  if (mkdir("/tmp", 0) == 0) {
    DSEC_SYS(chmod("/tmp", 01777), "open up /tmp");
  }
  DSEC_TRY(found, find_user(user));
  if (access(workdir.c_str(), F_OK) < 0 && make_directories(AT_FDCWD, workdir, 0755)) {
    DSEC_SYS(chown(workdir.c_str(), found.uid, found.gid), "give away ", workdir);
  }
  if (!open_at(AT_FDCWD, workdir, O_PATH | O_DIRECTORY)) {
    return fail(Code::invalid_request, "workdir ", quote(workdir),
                " is not a folder and cannot be made; choose another");
  }
  return std::move(found);
}

}  // namespace dsec::agent
