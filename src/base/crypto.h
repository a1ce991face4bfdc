// Hashes, random names and base64.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace dsec {

class Sha256 {
 public:
  Sha256();
  void update(std::string_view bytes);
  // 64 hex digits. Call it once.
  std::string finish();
  // Or, in its place, 32 bytes.
  std::string finish_raw();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string sha256_hex(std::string_view bytes);
// The first 8 bytes of the SHA-256.
uint64_t hash64(std::string_view bytes);
// HMAC-SHA-256, as 64 hex digits.
std::string hmac_hex(std::string_view key, std::string_view bytes);

// Two hex digits for each of `bytes` unpredictable bytes, at most 256.
std::string random_hex(size_t bytes);

// Takes the same time wherever the texts differ.
bool same_secret(std::string_view left, std::string_view right);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

}  // namespace dsec
