#include "network/client.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>

#include "network/gateway/process.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::network {
namespace {

constexpr Duration kGatewayPatience = 30s;

}  // namespace

Error GatewayClient::unavailable(const Error& error) {
  return {Code::network_unavailable, "the node's gateway: " + error.message};
}

Result<Fd> GatewayClient::connect() const {
  sockaddr_un address{AF_UNIX};
  cat("/proc/self/fd/", folder_, '/', kSocket).copy(address.sun_path, sizeof address.sun_path - 1);
  DSEC_TRY(made,
           own_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  DSEC_SYS(::connect(made.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "connect");
  return std::move(made);
}

Result<> GatewayClient::start_process(const Configure& settings) const {
  DSEC_TRY(cgroups, open_cgroups_());
  DSEC_TRY(program, open_at(AT_FDCWD, "/proc/self/exe", O_RDONLY));
  DSEC_TRY(mount_namespace, open_at(AT_FDCWD, "/proc/thread-self/ns/mnt", O_RDONLY));
  const char* const argv[] = {"dsec", kProcessArgument.data(), nullptr};
  DSEC_TRY(control, start_daemon({program.get(), argv, environ, mount_namespace.get(), cgroups}));
  DSEC_CHECK(send_packet(control.get(), wire::encode(settings), {folder_}));
  return protocol::receive_done(control.get(), after(kGatewayPatience));
}

Task<Result<protocol::Envelope>> GatewayClient::exchange(const std::string& frame, int carried) {
  const Deadline deadline = after(kGatewayPatience);
  const auto process = process_;
  auto socket = connect();
  while (!socket && socket.error().os_error == EAGAIN && Clock::now() < deadline) {
    co_await sleep_for(5ms);
    socket = connect();
  }
  if (!socket) {
    co_return Failure(unavailable(socket.error()));
  }
  Stream stream(std::move(*socket));
  const std::vector<int> fds(carried < 0 ? 0 : 1, carried);
  DSEC_CO_CHECK(send_packet(stream.fd(), frame, fds).map_error(unavailable));
  auto answer = co_await next_envelope(stream, deadline);
  if (!answer && answer.error().os_error == ETIMEDOUT && process) {
    signal_pidfd(process->fd(), SIGKILL);
  }
  co_return std::move(answer).map_error(unavailable);
}

Task<Result<>> GatewayClient::open(const Configure& settings, Workers& workers) {
  const auto probe = connect();
  if (!probe && (probe.error().os_error == ENOENT || probe.error().os_error == ECONNREFUSED)) {
    const auto start = [&] { return start_process(settings); };
    const auto started = co_await workers.run(start);
    DSEC_CO_CHECK(started.map_error(unavailable));
  }
  const std::string frame = wire::encode(settings);
  DSEC_CO_TRY(envelope, co_await exchange(frame, -1));
  DSEC_CO_TRY(ready, protocol::decode_answer<Ready>(envelope.frame).map_error(unavailable));
  if (envelope.fds.empty()) {
    co_return fail(Code::network_unavailable, "the node's gateway sent no handle of itself");
  }
  process_ = std::make_shared<Stream>(std::move(envelope.fds[0]));
  authority_ = std::move(ready.authority);
  co_return ok();
}

bool GatewayClient::is_open() const { return process_ && !wait_for_exit(process_->fd(), 0s); }

Task<> GatewayClient::until_gone() {
  for (const auto process = process_; process && !wait_for_exit(process->fd(), 0s);) {
    co_await process->wait_readable(kNever);
  }
}

}  // namespace dsec::network
