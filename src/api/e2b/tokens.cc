#include "api/e2b/tokens.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "base/crypto.h"
#include "base/scope_exit.h"

namespace dsec::api::e2b {
namespace {

constexpr unsigned kMostSearches = 16;

class RecentTokens {
 public:
  struct Entry {
    std::string sandbox_id;
    std::string token;
  };

  void note(std::string_view sandbox_id, const std::string& token) {
    constexpr size_t kMostRemembered = 20'000;
    if (known_.insert(token).second) {
      entries_.push_back({std::string(sandbox_id), token});
    }
    if (entries_.size() > kMostRemembered) {
      known_.erase(entries_.front().token);
      entries_.pop_front();
      ++dropped_;
    }
  }

  // An entry keeps its number while others come and go.
  uint64_t count() const { return dropped_ + entries_.size(); }
  const Entry* find(uint64_t number) const {
    return number < dropped_ ? nullptr : &entries_[number - dropped_];
  }

 private:
  std::deque<Entry> entries_;
  std::unordered_set<std::string> known_;
  uint64_t dropped_ = 0;
};

RecentTokens& recent_tokens() {
  static RecentTokens tokens;
  return tokens;
}

std::string token_for(const Node& node, Right right, std::string_view sandbox_id,
                      std::string_view key_id) {
  const std::string subject =
      cat(right == Right::access ? "e2b access " : "e2b traffic ", sandbox_id, ' ', key_id);
  return cat(hmac_hex(node.options().api_key, subject), key_id);
}

std::string signature_of(std::string_view text) {
  Sha256 hash;
  hash.update(text);
  std::string digits = to_base64(hash.finish_raw());
  std::erase(digits, '=');
  return "v1_" + digits;
}

}  // namespace

std::string issue_token(const Call& call, Right right, const std::string& sandbox_id) {
  std::string token = token_for(call.node, right, sandbox_id, call.caller.key.id);
  if (right == Right::access) {
    recent_tokens().note(sandbox_id, token);
  }
  return token;
}

Result<auth::Caller> check_token(Node& node, Right right, std::string_view sandbox_id,
                                 std::string_view token) {
  constexpr size_t kProofLength = 64;
  const std::string key_id(token.substr(std::min(kProofLength, token.size())));
  const std::string wanted = token_for(node, right, sandbox_id, key_id);
  if (!same_secret(token, wanted)) {
    return fail(Code::unauthenticated, "the header ",
                right == Right::access ? kAccessHeader : kTrafficHeader,
                " must have the token that create or connect gave for this sandbox");
  }
  if (right == Right::access) {
    recent_tokens().note(sandbox_id, wanted);
  }
  return node.directory().holder_of(key_id);
}

Task<Result<http::Fields>> headers_for_signature(const http::Exchange& exchange) {
  const auto given = [&](std::string_view name) {
    return http::find_header(exchange.query(), name);
  };
  const std::string_view expiry = given("signature_expiration");
  if (!expiry.empty() && parse_number<int64_t>(expiry).value_or(0) < unix_millis() / 1000) {
    co_return fail(Code::unauthenticated, "signature is already expired");
  }
  const std::string before =
      cat(given("path"), exchange.method() == "GET" ? ":read:" : ":write:", given("username"), ':');
  const std::string behind = expiry.empty() ? "" : cat(':', expiry);
  const RecentTokens& tokens = recent_tokens();
  const bool is_plausible = before.size() + behind.size() < 5 * kKiB &&
                            given("signature").size() == signature_of("").size();
  // Anyone can ask for a search, so only a few run at once.
  static unsigned searches = 0;
  if (searches >= kMostSearches) {
    co_return fail(Code::quota_exceeded, "too many signed URLs are being checked; try again");
  }
  ++searches;
  const ScopeExit ended([] { --searches; });
  for (uint64_t left = tokens.count(); is_plausible && left > 0; --left) {
    const RecentTokens::Entry* entry = tokens.find(left - 1);
    if (entry == nullptr) {
      break;
    }
    if (same_secret(signature_of(cat(before, entry->token, behind)), given("signature"))) {
      co_return http::Fields{{std::string(kSandboxHeader), entry->sandbox_id},
                             {std::string(kAccessHeader), entry->token}};
    }
    if (left % 64 == 0) {
      co_await let_others_run();
    }
  }
  co_return fail(Code::unauthenticated,
                 "the signature fits no sandbox that this server has lately served; connect to the "
                 "sandbox, and try again");
}

}  // namespace dsec::api::e2b
