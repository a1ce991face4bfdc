#include "store/s3/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/crypto.h"

namespace dsec::store {
namespace {

std::string encode(std::string_view text, std::string_view kept_punctuation) {
  constexpr char kDigits[] = "0123456789ABCDEF";
  std::string encoded;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (std::isalnum(byte) != 0 || kept_punctuation.find(character) != std::string_view::npos) {
      encoded += character;
    } else {
      encoded += {'%', kDigits[byte / 16], kDigits[byte % 16]};
    }
  }
  return encoded;
}

std::string hmac(std::string_view key, std::string_view text) {
  std::string code(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(),
       reinterpret_cast<unsigned char*>(code.data()), nullptr);
  return code;
}

}  // namespace

std::string encode_path(std::string_view path) { return encode(path, "-._~/"); }

std::string encode_query(const Fields& query) {
  std::string text;
  for (const auto& [name, value] : query) {  // Already sorted, and no name needs encoding.
    text += cat(text.empty() ? "" : "&", name, '=', encode(value, "-._~"));
  }
  return text;
}

std::string authorization(const StoreAddress& address, std::string_view path,
                          const Request& request) {
  std::string names;
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    if (name == "host" || name.starts_with("x-amz-")) {
      names += cat(names.empty() ? "" : ";", name);
      lines += cat(name, ':', trim(value), '\n');
    }
  }
  const std::string canonical =
      cat(request.method, '\n', encode_path(path), '\n', encode_query(request.query), '\n', lines,
          '\n', names, '\n', request.headers.at("x-amz-content-sha256"));

  const std::string& time = request.headers.at("x-amz-date");
  const std::string scope = cat(time.substr(0, 8), '/', address.region, "/s3/aws4_request");
  std::string key = cat("AWS4", address.secret_key);
  for (const std::string_view part : split(scope, '/')) {
    key = hmac(key, part);
  }
  const std::string claim =
      cat("AWS4-HMAC-SHA256\n", time, '\n', scope, '\n', sha256_hex(canonical));
  return cat("AWS4-HMAC-SHA256 Credential=", address.access_key, '/', scope,
             ", SignedHeaders=", names, ", Signature=", to_hex(hmac(key, claim)));
}

}  // namespace dsec::store
