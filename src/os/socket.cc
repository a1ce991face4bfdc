#include "os/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

namespace dsec {
namespace {

constexpr size_t kMostDescriptors = 16;
constexpr size_t kControlSize = CMSG_SPACE(kMostDescriptors * sizeof(int));

using Attach = int (*)(int, const sockaddr*, socklen_t);

Result<Fd> attached_socket(const std::string& path, int type, Attach attach) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path) {
    return fail(Code::internal, "socket path ", path, " is too long");
  }
  path.copy(address.sun_path, path.size());
  DSEC_TRY(made, own_fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "socket"));
  DSEC_SYS(attach(made.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), path);
  return std::move(made);
}

Result<> wait_for_packet(int socket, Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  const int millis = deadline == kNever ? -1 : static_cast<int>(std::max<int64_t>(left, 0));
  pollfd watched{socket, POLLIN, 0};
  if (TEMP_FAILURE_RETRY(poll(&watched, 1, millis)) <= 0) {
    return fail(Code::internal, "no answer in time");
  }
  return {};
}

Result<Fd> listening_socket(const std::string& path, int type) {
  DSEC_TRY(listener, attached_socket(path, type, bind));
  DSEC_SYS(listen(listener.get(), SOMAXCONN), "listen at ", path);
  return std::move(listener);
}

constexpr int kStream = SOCK_STREAM | SOCK_NONBLOCK;

}  // namespace

Result<Fd> listen_at(const std::string& path) { return listening_socket(path, kStream); }
Result<Fd> connect_to(const std::string& path) { return attached_socket(path, kStream, connect); }

Result<Fd> listen_for_packets(const std::string& path) {
  return listening_socket(path, SOCK_SEQPACKET);
}

Result<Fd> connect_for_packets(const std::string& path) {
  return attached_socket(path, SOCK_SEQPACKET, connect);
}

Result<> begin_loopback_connection(int socket, int family, uint16_t port) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in four{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const sockaddr_in6 six{AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT};
  const int begun = family == AF_INET
                        ? connect(socket, reinterpret_cast<const sockaddr*>(&four), sizeof four)
                        : connect(socket, reinterpret_cast<const sockaddr*>(&six), sizeof six);
  if (begun < 0 && errno != EINPROGRESS) {
    return fail_errno("connect");
  }
  // If the kernel gives it the very port that it asks for, it connects to itself. Both kinds of
  // address have the port in the same place.
  sockaddr_in6 own{};
  socklen_t size = sizeof own;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size) == 0 &&
      own.sin6_port == htons(port)) {
    errno = ECONNREFUSED;
    return fail_errno("connect");
  }
  return {};
}

Result<SocketPair> make_packet_pair() {
  int ends[2];
  DSEC_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "make a socket pair");
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

Result<> send_packet(int socket, std::string_view bytes, const std::vector<int>& fds) {
  if (bytes.size() > kLargestPacket || fds.size() > kMostDescriptors) {
    return fail(Code::too_large, "a packet may hold ", kLargestPacket, " bytes");
  }
  iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) char control[kControlSize] = {};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  if (!fds.empty()) {
    const size_t size = fds.size() * sizeof(int);
    message.msg_control = control;
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(header), fds.data(), size);
  }
  DSEC_SYS(TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)), "send a packet");
  return {};
}

Result<Packet> receive_packet(int socket, Deadline deadline) {
  DSEC_CHECK(wait_for_packet(socket, deadline));
  const ssize_t size = recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC);
  DSEC_SYS(size, "receive a packet");
  if (size == 0) {
    return fail(Code::internal, "the other process ended");
  }
  Packet packet;
  packet.bytes.resize(std::min(static_cast<size_t>(size), kLargestPacket));
  DSEC_SYS(receive_with(socket, packet.bytes, packet.fds), "receive a packet");
  return packet;
}

ssize_t receive_with(int socket, std::span<char> buffer, std::vector<Fd>& fds) {
  iovec part{buffer.data(), buffer.size()};
  alignas(cmsghdr) char control[kControlSize];
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  const ssize_t count = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* header = count < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    fds.clear();
    for (size_t used = 0; CMSG_LEN(used) < header->cmsg_len; used += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + used, sizeof number);
      fds.emplace_back(number);
    }
  }
  if ((message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    errno = (message.msg_flags & MSG_TRUNC) != 0 ? EMSGSIZE : EMFILE;
    return -1;
  }
  return count;
}

}  // namespace dsec
