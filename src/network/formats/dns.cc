#include "network/formats/dns.h"

#include "network/formats/bytes.h"

namespace dsec::network {
namespace {

constexpr uint32_t kAddressInInternet = 0x00010001;  // Type A, class IN.
constexpr uint32_t kSecondsToKeep = 5;

}  // namespace

std::optional<Query> Query::parse(std::string_view bytes) {
  Reader reader(bytes);
  Query query{.id = reader.u16()};
  const bool is_plain_query = (reader.u16() & 0xf800) == 0;
  if (!is_plain_query || reader.u16() != 1) {
    return std::nullopt;
  }
  reader.bytes(6);
  const std::string_view start = reader.rest();
  // A length past 63 would be a pointer, and the first name has nothing to point at.
  for (auto label = reader.sized(1); !label.empty(); label = reader.sized(1)) {
    if (label.size() > 63 || query.name.size() + label.size() > 253) {
      return std::nullopt;
    }
    query.name += query.name.empty() ? "" : ".";
    for (const char letter : label) {
      query.name += letter > ' ' && letter < 0x7f && letter != '.' ? letter : '?';
    }
  }
  query.wants_address = reader.u32() == kAddressInInternet;
  if (reader.cut_short()) {
    return std::nullopt;
  }
  query.question = start.substr(0, start.size() - reader.rest().size());
  return query;
}

std::string make_dns_answer(const Query& query, DnsStatus status, Ip address) {
  constexpr uint16_t kRecursiveAnswer = 0x8180;
  constexpr uint16_t kSameNameAsAsked = 0xc00c;
  const bool has_address = status == DnsStatus::found && query.wants_address;
  std::string answer;
  append_number(answer, 2, query.id);
  append_number(answer, 2, kRecursiveAnswer | static_cast<uint8_t>(status));
  append_number(answer, 2, 1);
  append_number(answer, 2, has_address ? 1 : 0);
  append_number(answer, 4, 0);
  answer += query.question;
  if (has_address) {
    append_number(answer, 2, kSameNameAsAsked);
    append_number(answer, 4, kAddressInInternet);
    append_number(answer, 4, kSecondsToKeep);
    append_number(answer, 2, 4);
    append_number(answer, 4, address);
  }
  return answer;
}

}  // namespace dsec::network
