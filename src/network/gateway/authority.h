// The gateway's side of TLS: a CA of its own to stand in for servers, and the node's trust to check
// them.
#pragma once

#include <map>

#include "network/gateway/channel.h"
#include "network/rules.h"

struct evp_pkey_st;
struct x509_st;
struct ssl_ctx_st;

namespace dsec::network {

class Authority {
 public:
  // Makes the CA if the folder has none, and reads kTrustFile anew.
  Result<> load(int folder);
  const std::string& certificate_pem() const { return certificate_pem_; }

  Result<Tls> pose_as(const Target& server);
  Result<Tls> call_on(const Target& server);

 private:
  using Key = std::shared_ptr<evp_pkey_st>;
  using Certificate = std::shared_ptr<x509_st>;

  Result<> load_own(int folder);

  Key key_;
  Certificate certificate_;
  std::string certificate_pem_;
  Key servers_key_;
  std::map<std::string, Certificate> issued_;
  Deadline issued_until_;
  std::shared_ptr<ssl_ctx_st> as_server_;
  std::shared_ptr<ssl_ctx_st> as_client_;
};

}  // namespace dsec::network
