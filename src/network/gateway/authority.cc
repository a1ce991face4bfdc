#include "network/gateway/authority.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/crypto.h"
#include "network/messages.h"
#include "os/file.h"

namespace dsec::network {
namespace {

constexpr const char* kAuthorityFile = "authority.pem";
constexpr long kDay = 86400;

using Extensions = std::vector<std::pair<int, std::string>>;
using Bio = std::unique_ptr<BIO, int (*)(BIO*)>;

Failure openssl_failed(std::string_view what) {
  return fail(Code::network_unavailable, "the gateway cannot ", what);
}

std::shared_ptr<EVP_PKEY> make_key() {
  return {EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
}

std::string text_in(const Bio& bio) {
  std::string text(BIO_ctrl_pending(bio.get()), '\0');
  BIO_read(bio.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

// With no issuer it signs itself. A guest's clock may be behind, so it is valid from last week.
std::shared_ptr<X509> issue(EVP_PKEY* key, const std::string& name, long days,
                            const Extensions& extensions, X509* issuer, EVP_PKEY* issuers_key) {
  std::shared_ptr<X509> made(X509_new(), X509_free);
  issuer = issuer != nullptr ? issuer : made.get();
  X509_set_version(made.get(), X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(made.get()),
                          parse_number<uint64_t>(random_hex(7), 16).value_or(0) + 1);
  X509_gmtime_adj(X509_getm_notBefore(made.get()), -7 * kDay);
  X509_gmtime_adj(X509_getm_notAfter(made.get()), days * kDay);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(made.get(), X509_get_subject_name(issuer));
  bool sound = X509_set_pubkey(made.get(), key) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made.get(), nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str());
    sound = sound && extension != nullptr && X509_add_ext(made.get(), extension, -1) == 1;
    X509_EXTENSION_free(extension);
  }
  return sound && X509_sign(made.get(), issuers_key, EVP_sha256()) > 0 ? made : nullptr;
}

Result<> write_new_authority(int folder) {
  const auto key = make_key();
  const auto certificate = issue(key.get(), "dsec gateway " + random_hex(4), 30L * 365,
                                 {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                  {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                  {NID_subject_key_identifier, "hash"}},
                                 nullptr, key.get());
  const Bio pem(BIO_new(BIO_s_mem()), BIO_free);
  if (!certificate || PEM_write_bio_X509(pem.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return openssl_failed("make its CA");
  }
  return replace_file(folder, kAuthorityFile, text_in(pem), 0600);
}

std::shared_ptr<SSL_CTX> make_context(const SSL_METHOD* method) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(method), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  return context;
}

}  // namespace

Result<> Authority::load_own(int folder) {
  if (faccessat(folder, kAuthorityFile, F_OK, 0) < 0) {
    DSEC_CHECK(write_new_authority(folder));
  }
  DSEC_TRY(text, read_file(folder, kAuthorityFile));
  const Bio pem(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  certificate_ = {PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr), X509_free};
  key_ = {PEM_read_bio_PrivateKey(pem.get(), nullptr, nullptr, nullptr), EVP_PKEY_free};
  const Bio out(BIO_new(BIO_s_mem()), BIO_free);
  if (!certificate_ || !key_ || PEM_write_bio_X509(out.get(), certificate_.get()) != 1) {
    return openssl_failed(
        cat("read its CA; remove ", kFolder, '/', kAuthorityFile, " from the state directory"));
  }
  certificate_pem_ = text_in(out);
  servers_key_ = make_key();
  as_server_ = make_context(TLS_server_method());
  return {};
}

Result<> Authority::load(int folder) {
  if (!as_server_) {
    DSEC_CHECK(load_own(folder));
  }
  as_client_ = make_context(TLS_client_method());
  SSL_CTX_set_verify(as_client_.get(), SSL_VERIFY_PEER, nullptr);
  // A node without certificates can still reach what needs none.
  SSL_CTX_load_verify_file(as_client_.get(),
                           cat("/proc/self/fd/", folder, '/', kTrustFile).c_str());
  return {};
}

Result<Tls> Authority::pose_as(const Target& server) {
  if (issued_.size() >= 4096 || Clock::now() >= issued_until_) {
    issued_.clear();
    issued_until_ = after(24h);
  }
  const std::string name = server.name.empty() ? "IP:" + server.address.value_or(Address()).text()
                                               : "DNS:" + server.name;
  Certificate& certificate = issued_[name];
  if (!certificate) {
    certificate = issue(servers_key_.get(), server.host().substr(0, 64), 90,
                        {{NID_basic_constraints, "critical,CA:FALSE"},
                         {NID_key_usage, "critical,digitalSignature"},
                         {NID_ext_key_usage, "serverAuth"},
                         {NID_subject_key_identifier, "hash"},
                         {NID_authority_key_identifier, "keyid"},
                         {NID_subject_alt_name, name}},
                        certificate_.get(), key_.get());
  }
  Tls tls(SSL_new(as_server_.get()), SSL_free);
  if (!tls || !certificate || SSL_use_certificate(tls.get(), certificate.get()) != 1 ||
      SSL_use_PrivateKey(tls.get(), servers_key_.get()) != 1) {
    return openssl_failed("make a certificate");
  }
  SSL_set_accept_state(tls.get());
  return tls;
}

Result<Tls> Authority::call_on(const Target& server) {
  Tls tls(SSL_new(as_client_.get()), SSL_free);
  const std::string host =
      server.name.empty() ? server.address.value_or(Address()).text() : server.name;
  if (!tls || SSL_set1_host(tls.get(), host.c_str()) != 1 ||
      (!server.name.empty() && SSL_set_tlsext_host_name(tls.get(), host.c_str()) != 1)) {
    return openssl_failed("start TLS");
  }
  SSL_set_connect_state(tls.get());
  return tls;
}

}  // namespace dsec::network
