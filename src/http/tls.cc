#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "base/units.h"

namespace dsec::http {

struct Handshake {
  std::mutex mutex;
  std::string failure = "the connection was closed";
};

namespace {

std::string last_tls_error() {
  const unsigned long number = ERR_get_error();
  const char* reason = ERR_SYSTEM_ERROR(number) ? std::strerror(ERR_GET_REASON(number))
                                                : ERR_reason_error_string(number);
  ERR_clear_error();
  return reason != nullptr ? reason : "the connection was closed";
}

// One connection. Its sockets are watched by edge, so advance() goes on until both would block.
struct Pump {
  std::unique_ptr<SSL, void (*)(SSL*)> ssl{nullptr, SSL_free};
  Fd outer;
  Fd inner;
  std::shared_ptr<Handshake> handshake;
  bool is_shaken = false;
  std::string inbound;
  std::string outbound;
  bool outer_ended = false;
  bool inner_ended = false;
  bool said_goodbye = false;
  Deadline drop_at = kNever;  // Set once its owner has closed the plain socket.

  bool must_wait(int status) const {
    const int error = SSL_get_error(ssl.get(), status);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
  }

  // These give false when the connection is over.
  bool advance() {
    ERR_clear_error();
    if (!is_shaken && (!shake() || drop_at != kNever)) {
      return false;
    }
    if (!is_shaken) {
      return true;
    }
    return carry_in() && carry_out() && !(said_goodbye && (outer_ended || drop_at != kNever));
  }

  bool shake() {
    const int status = SSL_do_handshake(ssl.get());
    is_shaken = status == 1;
    if (is_shaken && SSL_is_server(ssl.get()) == 0) {
      inbound = "+";  // What take_verdict() waits for.
    }
    if (is_shaken || must_wait(status)) {
      return true;
    }
    const long verdict = SSL_get_verify_result(ssl.get());
    const std::lock_guard lock(handshake->mutex);
    handshake->failure =
        verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : last_tls_error();
    return false;
  }

  bool carry_in() {
    char piece[16 * kKiB];
    while (!outer_ended && drop_at == kNever) {
      if (inbound.empty()) {
        const int count = SSL_read(ssl.get(), piece, sizeof piece);
        if (count <= 0 && SSL_get_error(ssl.get(), count) == SSL_ERROR_ZERO_RETURN) {
          outer_ended = true;
          shutdown(inner.get(), SHUT_WR);
          break;
        }
        if (count <= 0) {
          return must_wait(count);
        }
        inbound.assign(piece, static_cast<size_t>(count));
      }
      const ssize_t sent = send(inner.get(), inbound.data(), inbound.size(), MSG_NOSIGNAL);
      if (sent < 0) {
        break;
      }
      inbound.erase(0, static_cast<size_t>(sent));
    }
    return true;
  }

  bool carry_out() {
    char piece[16 * kKiB];
    while (!inner_ended) {
      if (outbound.empty()) {
        const ssize_t count = recv(inner.get(), piece, sizeof piece, 0);
        if (count < 0 && errno == EAGAIN) {
          return true;
        }
        inner_ended = count <= 0;
        outbound.assign(piece, inner_ended ? 0 : static_cast<size_t>(count));
        continue;
      }
      const int sent = SSL_write(ssl.get(), outbound.data(), static_cast<int>(outbound.size()));
      if (sent <= 0) {
        return must_wait(sent);
      }
      outbound.erase(0, static_cast<size_t>(sent));
    }
    if (!said_goodbye) {
      const int status = SSL_shutdown(ssl.get());
      said_goodbye = status >= 0 || !must_wait(status);
    }
    return true;
  }
};

class Pumps {
 public:
  static Pumps& shared() {
    static auto* const pumps = new Pumps();  // Its thread is never joined.
    return *pumps;
  }

  Result<> add(std::shared_ptr<Pump> pump) {
    const std::lock_guard lock(mutex_);
    const uint64_t number = ++last_number_;
    for (const bool is_inner : {false, true}) {
      epoll_event event{EPOLLIN | EPOLLOUT | EPOLLET, {.u64 = 2 * number + (is_inner ? 1 : 0)}};
      DSEC_SYS(epoll_ctl(poller_.get(), EPOLL_CTL_ADD, (is_inner ? pump->inner : pump->outer).get(),
                         &event),
               "watch a TLS connection");
    }
    pumps_[number] = std::move(pump);
    return {};
  }

 private:
  Pumps() {
    // The thread inherits the mask. It must take no signal, SIGPIPE least of all.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([this] { run(); }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void run() {
    pthread_setname_np(pthread_self(), "dsec-tls");
    for (Deadline sweep_at; true;) {
      epoll_event events[64];
      const int count = epoll_wait(poller_.get(), events, std::size(events), 10'000);
      for (int index = 0; index < count; ++index) {
        attend(events[index]);
      }
      if (const Deadline now = Clock::now(); now >= sweep_at) {
        const std::lock_guard lock(mutex_);
        std::erase_if(pumps_, [&](const auto& entry) { return entry.second->drop_at < now; });
        sweep_at = now + 10s;
      }
    }
  }

  void attend(const epoll_event& event) {
    const uint64_t number = event.data.u64 / 2;
    std::unique_lock lock(mutex_);
    const auto found = pumps_.find(number);
    if (found == pumps_.end()) {
      return;
    }
    const std::shared_ptr<Pump> pump = found->second;
    lock.unlock();
    if (event.data.u64 % 2 == 1 && (event.events & EPOLLHUP) != 0) {
      pump->drop_at = after(5min);
    }
    if (!pump->advance()) {
      lock.lock();
      pumps_.erase(number);
    }
  }

  Fd poller_{epoll_create1(EPOLL_CLOEXEC)};
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Pump>> pumps_;
  uint64_t last_number_ = 0;
};

Result<> configure(SSL_CTX* context, const TlsFiles& files) {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  // HTTP's own framing shows a body that was cut short.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
  if (files.cert_file.empty()) {
    return {};
  }
  if (SSL_CTX_use_certificate_chain_file(context, files.cert_file.c_str()) != 1) {
    return fail(Code::invalid_request, quote(files.cert_file),
                " must be a PEM certificate: ", last_tls_error());
  }
  if (SSL_CTX_use_PrivateKey_file(context, files.key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return fail(Code::invalid_request, quote(files.key_file), " must be the PEM key of ",
                quote(files.cert_file), ": ", last_tls_error());
  }
  return {};
}

}  // namespace

Result<> Secured::take_verdict(int socket) const {
  if (char mark = 0; recv(socket, &mark, 1, 0) == 1) {
    return {};
  }
  const std::lock_guard lock(handshake->mutex);
  return fail(Code::invalid_request, "TLS failed: ", handshake->failure,
              "; a client takes its authorities from SSL_CERT_FILE");
}

Tls::Tls(ssl_ctx_st* context) : context_(context, SSL_CTX_free) {}

Result<std::shared_ptr<Tls>> Tls::for_server(const TlsFiles& files) {
  auto tls = std::make_shared<Tls>(SSL_CTX_new(TLS_server_method()));
  DSEC_CHECK(configure(tls->context_.get(), files));
  SSL_CTX_set_num_tickets(tls->context_.get(), 0);
  return tls;
}

Result<std::shared_ptr<Tls>> Tls::for_client(const TlsFiles& files) {
  auto tls = std::make_shared<Tls>(SSL_CTX_new(TLS_client_method()));
  SSL_CTX* context = tls->context_.get();
  DSEC_CHECK(configure(context, files));
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if (files.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else if (SSL_CTX_load_verify_file(context, files.ca_file.c_str()) != 1) {
    return fail(Code::invalid_request, quote(files.ca_file),
                " must hold PEM certificates: ", last_tls_error());
  }
  return tls;
}

Result<Secured> Tls::secure(Fd socket, const std::string& host) const {
  int ends[2];
  DSEC_SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends),
           "make a socket for TLS");
  Secured secured{Fd(ends[0]), std::make_shared<Handshake>()};
  auto pump = std::make_shared<Pump>();
  pump->inner.reset(ends[1]);
  pump->outer = std::move(socket);
  pump->handshake = secured.handshake;
  pump->ssl.reset(SSL_new(context_.get()));
  SSL* ssl = pump->ssl.get();
  if (ssl == nullptr || SSL_set_fd(ssl, pump->outer.get()) != 1) {
    return fail(Code::internal, "start TLS: ", last_tls_error());
  }
  if (host.empty()) {
    SSL_set_accept_state(ssl);
  } else {
    SSL_set_connect_state(ssl);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) != 1 &&
        (SSL_set1_host(ssl, host.c_str()) != 1 ||
         SSL_set_tlsext_host_name(ssl, host.c_str()) != 1)) {
      return fail(Code::invalid_request, quote(host), " is no name for TLS");
    }
  }
  DSEC_CHECK(Pumps::shared().add(std::move(pump)));
  return secured;
}

}  // namespace dsec::http
