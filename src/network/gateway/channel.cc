#include "network/gateway/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

namespace dsec::network {
namespace {

// A paused sandbox takes nothing until it is resumed. Keep-alives find a peer that has gone.
constexpr Duration kWritePatience = 24h;

std::array<char, 64 * kKiB> tls_input;

Failure was_cut() { return fail(Code::not_found, "the connection was cut"); }

Failure tls_failure(const SSL* tls) {
  const long verdict = SSL_get_verify_result(tls);
  const char* reason = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                            : ERR_reason_error_string(ERR_peek_last_error());
  return fail(Code::not_found, "TLS failed: ", reason != nullptr ? reason : "the peer closed it");
}

}  // namespace

void Tether::cut() {
  is_cut = true;
  for (const int socket : sockets) {
    shutdown(socket, SHUT_RDWR);
  }
}

Channel::Channel(Fd socket, std::shared_ptr<Tether> tether)
    : stream_(std::move(socket)), tether_(std::move(tether)) {
  tether_->sockets.push_back(stream_.fd());
}

Channel::~Channel() { std::erase(tether_->sockets, stream_.fd()); }

Task<Result<size_t>> Channel::read(std::span<char> buffer, Deadline deadline) {
  if (tether_->is_cut) {
    co_return was_cut();
  }
  if (!unread_.empty()) {
    const size_t count = unread_.copy(buffer.data(), buffer.size());
    unread_ = unread_.substr(count);
    co_return count;
  }
  auto reading = tls_ ? read_tls(buffer, deadline) : stream_.read_some(buffer, deadline);
  auto count = co_await std::move(reading);
  co_return tether_->is_cut ? was_cut() : count;
}

Task<Result<size_t>> Channel::read_tls(std::span<char> buffer, Deadline deadline) {
  while (true) {
    ERR_clear_error();
    size_t filled = 0;
    size_t count = 0;
    while (filled < buffer.size() &&
           SSL_read_ex(tls_.get(), &buffer[filled], buffer.size() - filled, &count) == 1) {
      filled += count;
    }
    const int status = filled > 0 ? SSL_ERROR_NONE : SSL_get_error(tls_.get(), 0);
    if (status == SSL_ERROR_NONE || status == SSL_ERROR_ZERO_RETURN) {
      co_return filled;
    }
    if (status != SSL_ERROR_WANT_READ) {
      co_return tls_failure(tls_.get());
    }
    // Many peers close without a word. HTTP's own framing shows whether something is missing.
    if (auto fed = co_await feed_tls(deadline); fed.value_or(0) == 0) {
      has_ended_abruptly_ = true;
      co_return fed;
    }
  }
}

Task<Result<size_t>> Channel::feed_tls(Deadline deadline) {
  DSEC_CO_TRY(count, co_await stream_.read_some(tls_input, deadline));
  BIO_write(SSL_get_rbio(tls_.get()), tls_input.data(), static_cast<int>(count));
  co_return count;
}

Task<Result<>> Channel::flush_tls() {
  BIO* output = SSL_get_wbio(tls_.get());
  std::string bytes(BIO_ctrl_pending(output), '\0');
  BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
  co_return co_await write_raw(bytes);
}

Task<Result<>> Channel::write(std::string_view bytes) {
  if (!tls_ || bytes.empty()) {
    co_return co_await write_raw(bytes);
  }
  ERR_clear_error();
  if (size_t count = 0; SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count) != 1) {
    co_return tls_failure(tls_.get());
  }
  co_return co_await flush_tls();
}

Task<Result<>> Channel::write_raw(std::string_view bytes) {
  if (tether_->is_cut) {
    co_return was_cut();
  }
  const auto size = static_cast<double>(bytes.size());
  const Deadline due = tether_->pace ? tether_->pace->reserve(size) : Deadline();
  if (due <= Clock::now() && !bytes.empty()) {
    const ssize_t sent = send(stream_.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
  if (bytes.empty()) {
    co_return ok();
  }
  const std::string rest(bytes);
  while (Clock::now() < due && !tether_->is_cut) {
    co_await sleep_for(std::min<Duration>(due - Clock::now(), 1s));
  }
  co_return co_await stream_.write(rest, {}, kWritePatience);
}

Task<> Channel::finish() {
  if (tls_ && SSL_shutdown(tls_.get()) >= 0) {
    co_await flush_tls();
  }
  shutdown(stream_.fd(), SHUT_WR);
}

Task<Result<>> Channel::start_tls(Tls tls) {
  tls_ = std::move(tls);
  SSL_set_bio(tls_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  const std::string early = std::exchange(unread_, {});
  BIO_write(SSL_get_rbio(tls_.get()), early.data(), static_cast<int>(early.size()));
  const Deadline deadline = after(30s);
  while (true) {
    ERR_clear_error();
    const int status = SSL_get_error(tls_.get(), SSL_do_handshake(tls_.get()));
    const Failure failure = tls_failure(tls_.get());
    DSEC_CO_CHECK(co_await flush_tls());
    if (status != SSL_ERROR_WANT_READ) {
      co_return status == SSL_ERROR_NONE ? ok() : failure;
    }
    DSEC_CO_TRY(count, co_await feed_tls(deadline));
    if (count == 0) {
      co_return failure;
    }
  }
}

bool Channel::is_quiet() const {
  char byte = 0;
  return unread_.empty() && recv(stream_.fd(), &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

bool Channel::has_peer_left() const {
  pollfd watched{stream_.fd(), POLLRDHUP, 0};
  return tether_->is_cut || poll(&watched, 1, 0) > 0;
}

size_t Channel::fair_share(size_t most) const {
  const double rate = tether_->pace ? tether_->pace->per_second : 0;
  return rate > 0 ? std::clamp<size_t>(static_cast<size_t>(rate / 20), kKiB, most) : most;
}

}  // namespace dsec::network
