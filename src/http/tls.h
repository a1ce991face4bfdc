// TLS as a relay: the caller gets a plain socket, and one thread of the process does the rest. So
// streams, tunnels and hang-ups work as they do without it, and the event loop never encrypts.
#pragma once

#include <memory>
#include <string>

#include "os/fd.h"

struct ssl_ctx_st;

namespace dsec::http {

// Paths of PEM files.
struct TlsFiles {
  std::string cert_file;
  std::string key_file;
  std::string ca_file;  // Empty: the system's authorities.
};

struct Handshake;

struct Secured {
  Fd plain;  // It does not block.
  std::shared_ptr<Handshake> handshake;

  // For a client, once `socket`, which is or was `plain`, has become readable.
  Result<> take_verdict(int socket) const;
};

class Tls {
 public:
  static Result<std::shared_ptr<Tls>> for_server(const TlsFiles& files);
  static Result<std::shared_ptr<Tls>> for_client(const TlsFiles& files);
  explicit Tls(ssl_ctx_st* context);

  // Takes a connected socket that does not block. A client names the host that it expects.
  Result<Secured> secure(Fd socket, const std::string& host = {}) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace dsec::http
