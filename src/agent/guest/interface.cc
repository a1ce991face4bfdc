#include "agent/guest/interface.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <bit>
#include <optional>

#include "agent/protocol/guest.h"
#include "os/file.h"
#include "os/socket.h"

namespace dsec::agent {
namespace {

Result<Fd> make_handle() { return own_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"); }

// By its address, since udev renames it. An emulated guest is slow to read sysfs.
std::optional<std::string> find_card(const Fd& handle) {
  constexpr int kLastIndex = 256;
  for (int index = 2; index <= kLastIndex; ++index) {
    ifreq request{};
    request.ifr_ifindex = index;
    if (ioctl(handle.get(), SIOCGIFNAME, &request) == 0 &&
        ioctl(handle.get(), SIOCGIFHWADDR, &request) == 0 &&
        std::string_view(request.ifr_hwaddr.sa_data, 6) == protocol::kGuestMac) {
      return request.ifr_name;
    }
  }
  return std::nullopt;
}

sockaddr ipv4_address(const char* text) {
  sockaddr_in address{.sin_family = AF_INET};
  inet_pton(AF_INET, text, &address.sin_addr);
  return std::bit_cast<sockaddr>(address);
}

Result<> configure_card(const Fd& handle, std::string name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  // The kernel does nothing for an address or a mask that is set already.
  request.ifr_addr = ipv4_address(protocol::kGuestAddress);
  DSEC_SYS(ioctl(handle.get(), SIOCSIFADDR, &request), "set the address of ", name);
  request.ifr_netmask = ipv4_address(protocol::kGuestMask);
  DSEC_SYS(ioctl(handle.get(), SIOCSIFNETMASK, &request), "set the mask of ", name);
  DSEC_SYS(ioctl(handle.get(), SIOCGIFFLAGS, &request), "look at ", name);
  request.ifr_flags |= IFF_UP;
  DSEC_SYS(ioctl(handle.get(), SIOCSIFFLAGS, &request), "bring up ", name);
  rtentry route{.rt_dst = ipv4_address("0.0.0.0"),
                .rt_gateway = ipv4_address(protocol::kGuestRouter),
                .rt_genmask = ipv4_address("0.0.0.0"),
                .rt_flags = RTF_UP | RTF_GATEWAY,
                .rt_dev = name.data()};
  if (ioctl(handle.get(), SIOCADDRT, &route) < 0 && errno != EEXIST) {
    return fail_errno("add the default route");
  }
  return {};
}

// Once, so that a pause does not undo what a command has put there since. systemd-resolved and
// NetworkManager both accept a plain file in place of their link.
Result<> name_resolver() {
  const std::string mark = "/run/dsec/resolver-named";
  if (access(mark.c_str(), F_OK) == 0) {
    return {};
  }
  // Not replace_file, whose sync would be much of a create.
  unlink("/etc/resolv.conf");
  DSEC_TRY(file, open_at(AT_FDCWD, "/etc/resolv.conf", O_WRONLY | O_CREAT | O_TRUNC, 0644));
  DSEC_CHECK(write_all(file.get(), cat("nameserver ", protocol::kGuestRouter, '\n')));
  DSEC_SYS(mkdir(mark.c_str(), 0700), "make ", mark);
  return {};
}

void run_modprobe() {
  const pid_t child = fork();
  if (child == 0) {
    execl("/sbin/modprobe", "modprobe", "-q", "virtio_net", nullptr);
    _exit(1);
  }
  waitpid(child, nullptr, 0);
}

}  // namespace

void prepare_interface() {
  const Fd handle = make_handle().value_or(Fd());
  if (!find_card(handle)) {
    run_modprobe();
  }
  // udev may rename it between the two calls.
  for (int tries = 0; tries < 3; ++tries) {
    const std::string name = find_card(handle).value_or("");
    if (write_setting(AT_FDCWD, cat("/proc/sys/net/ipv6/conf/", name, "/disable_ipv6"), "1")) {
      return;
    }
  }
}

Result<> raise_interface(GuestKind kind) {
  DSEC_TRY(handle, make_handle());
  const auto name = find_card(handle);
  if (!name) {
    return fail(Code::invalid_request, "the guest has no driver for its network card; ",
                "give its kernel the module virtio_net");
  }
  DSEC_CHECK(configure_card(handle, *name));
  return kind == GuestKind::full ? name_resolver() : ok();
}

Fd dial_loopback(uint16_t port) {
  for (const int family : {AF_INET, AF_INET6}) {
    Fd made(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!made || !begin_loopback_connection(made.get(), family, port)) {
      continue;
    }
    // The kernel decides at once, unless the listener's queue is full. That one may get through
    // later, and the relay cannot wait for it.
    constexpr int kPatienceMs = 10;
    pollfd watched{made.get(), POLLOUT, 0};
    poll(&watched, 1, kPatienceMs);
    if ((watched.revents & POLLERR) == 0) {
      return made;
    }
  }
  return {};
}

}  // namespace dsec::agent
