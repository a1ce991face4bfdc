// For libFuzzer: any bytes through each parser that reads what a sandbox sends to the gateway.
#include <cstdlib>

#include "network/formats/dns.h"
#include "network/formats/ethernet.h"
#include "network/formats/mask.h"
#include "network/formats/opening.h"
#include "network/formats/web_heads.h"
#include "network/url.h"

namespace {

using namespace dsec;
using namespace dsec::network;

void require(bool condition) {
  if (!condition) {
    std::abort();
  }
}

void take_query(std::string_view bytes) {
  if (const auto query = Query::parse(bytes)) {
    require(query->name.size() <= 254);
    require(make_dns_answer(*query, DnsStatus::found, kRouter).size() <= bytes.size() + 16);
    std::ignore = normal_name(query->name);
  }
}

// What the gateway makes of a packet must be a packet.
void take_packet(std::span<char> bytes) {
  auto packet = Packet::parse(bytes);
  if (!packet) {
    return;
  }
  for (std::string answer : {make_refusal(*packet), make_unreachable(*packet)}) {
    require(answer.empty() || (Packet::parse(answer) && checksum_of(answer.substr(0, 20)) == 0));
  }
  packet->readdress({kRouter, 1}, {kOwnAddress, 2});
  const auto again = Packet::parse(bytes);
  require(again && again->to.ip == kOwnAddress && again->payload == packet->payload);
}

void take_frame(std::string frame) { take_packet(Ethernet().take(frame).packet); }

// More bytes must never change a verdict, or a server could read another name than the gateway.
void take_opening(std::string_view bytes) {
  const Opening whole = Opening::parse(bytes);
  const Opening half = Opening::parse(bytes.substr(0, bytes.size() / 2));
  if (half.kind == Opening::Kind::tls || half.kind == Opening::Kind::http) {
    require(half.kind == whole.kind && half.host == whole.host &&
            half.malformed == whole.malformed);
  }
  std::ignore = Target::of(whole.host, 1);
}

bool feed(http::Parser& parser, std::string_view& bytes) {
  const std::span<char> space = parser.space();
  const size_t count = bytes.copy(space.data(), std::min<size_t>(space.size(), 37));
  parser.received(count);
  bytes.remove_prefix(count);
  return count > 0;
}

bool read_head(http::Parser& parser, std::string_view& bytes) {
  auto complete = parser.parse_head();
  while (complete == false && feed(parser, bytes)) {
    complete = parser.parse_head();
  }
  return complete == true;
}

// A head that is written anew must be one head, with the same target and no body.
void take_request(std::string_view bytes) {
  http::Parser parser(http::Parser::Kind::requests);
  if (!read_head(parser, bytes)) {
    return;
  }
  const http::MessageHead& head = parser.head();
  std::ignore = parse_authority(http::find_header(head.headers, "Host"), 80);
  std::ignore = plain_path(head.target);
  http::Fields headers = end_to_end_headers(head.headers);
  make_repeatable(headers);
  if (const auto text = format_head(cat(head.method, ' ', head.target, " HTTP/1.1"), headers)) {
    http::Parser again(http::Parser::Kind::requests);
    std::string_view rest = *text;
    require(read_head(again, rest) && rest.empty() && !again.has_input() && again.done());
    require(again.head().target == head.target && again.head().headers.size() == headers.size());
  }
  Mask mask;
  mask.add("Bearer aabaabaac");
  for (auto piece = parser.parse_body(); piece && (!piece->empty() || feed(parser, bytes));
       piece = parser.parse_body()) {
    require(mask.pass(*piece).find("aabaabaac") == std::string::npos);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  std::string packet = bytes;
  take_packet(packet);
  take_query(bytes);
  take_frame(bytes);
  take_opening(bytes);
  take_request(bytes);
  // These reach what lies behind the outer layers sooner.
  const std::string dhcp = '\1' + std::string(235, '\0') + "\x63\x82\x53\x63" + bytes;
  take_frame(std::string("routerguest!\x08\0", 14) + make_datagram({0, 68}, {1, 67}, dhcp));
  take_request("POST / HTTP/1.1\r\n" + bytes);
  take_request("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + bytes);
  return 0;
}
