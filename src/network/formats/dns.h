// A sandbox's DNS queries, and the gateway's answers.
#pragma once

#include <optional>
#include <string>

#include "network/layout.h"

namespace dsec::network {

struct Query {
  uint16_t id = 0;
  std::string name;  // As asked, with "?" for each byte that cannot be shown.
  bool wants_address = false;
  std::string question;  // Its bytes, which the answer repeats.

  static std::optional<Query> parse(std::string_view bytes);
};

enum class DnsStatus : uint8_t { found = 0, failed = 2, no_such_name = 3 };

// The address goes in only if the query wants one.
std::string make_dns_answer(const Query& query, DnsStatus status, Ip address = 0);

}  // namespace dsec::network
