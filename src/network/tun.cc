#include "network/tun.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "os/file.h"

namespace dsec::network {
namespace {

constexpr std::string_view kDevice = "eth0";

ifreq device_request() {
  ifreq request{};
  kDevice.copy(request.ifr_name, kDevice.size());
  return request;
}

Result<> set_device_address(int socket, unsigned long which, Ip ip) {
  ifreq request = device_request();
  const sockaddr_in address{AF_INET, 0, {htonl(ip)}};
  std::memcpy(&request.ifr_addr, &address, sizeof address);
  DSEC_SYS(ioctl(socket, which, &request), "give ", kDevice, " its address");
  return {};
}

Result<> configure_device(const TunSettings& settings) {
  DSEC_TRY(handle, own_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  ifreq request = device_request();
  request.ifr_mtu = kMtu;
  DSEC_SYS(ioctl(handle.get(), SIOCSIFMTU, &request), "set the MTU");
  if (settings.queue_length > 0) {
    request.ifr_qlen = settings.queue_length;
    DSEC_SYS(ioctl(handle.get(), SIOCSIFTXQLEN, &request), "set the queue's length");
  }
  DSEC_CHECK(set_device_address(handle.get(), SIOCSIFADDR, settings.address));
  DSEC_CHECK(set_device_address(handle.get(), SIOCSIFNETMASK, settings.mask));
  request.ifr_flags = IFF_UP | IFF_NOARP;
  DSEC_SYS(ioctl(handle.get(), SIOCSIFFLAGS, &request), "bring up ", kDevice);
  rtentry route{.rt_flags = RTF_UP, .rt_dev = request.ifr_name};
  route.rt_dst.sa_family = route.rt_genmask.sa_family = AF_INET;
  if (ioctl(handle.get(), SIOCADDRT, &route) < 0 && errno != EEXIST) {
    return fail_errno("add the default route");
  }
  return {};
}

}  // namespace

Result<Fd> open_tun(const TunSettings& settings) {
  // Or the device would keep asking for a router. The kernel may have no IPv6.
  std::ignore = write_setting(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
  DSEC_TRY(device, open_at(AT_FDCWD, "/dev/net/tun", O_RDWR | O_NONBLOCK));
  ifreq request = device_request();
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  DSEC_SYS(ioctl(device.get(), TUNSETIFF, &request), "make a TUN device");
  DSEC_SYS(ioctl(device.get(), TUNGETIFF, &request), "ask about the TUN device");
  // It persists only once it is whole. It then goes with its namespace, in the kernel's own time.
  if ((request.ifr_flags & IFF_PERSIST) == 0) {
    DSEC_CHECK(configure_device(settings));
    DSEC_SYS(ioctl(device.get(), TUNSETPERSIST, 1), "keep the TUN device");
  }
  return std::move(device);
}

Result<Fd> open_container_wire(int network_namespace) {
  DSEC_TRY(home, open_at(AT_FDCWD, "/proc/thread-self/ns/net", O_RDONLY));
  DSEC_SYS(setns(network_namespace, CLONE_NEWNET), "enter the sandbox's network");
  auto device = open_tun({kOwnAddress, kLinkMask});
  DSEC_SYS(setns(home.get(), CLONE_NEWNET), "leave the sandbox's network");
  return device;
}

}  // namespace dsec::network
