#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "network/formats/bytes.h"
#include "network/formats/dns.h"
#include "network/formats/ethernet.h"
#include "network/formats/mask.h"
#include "network/formats/opening.h"
#include "network/formats/web_heads.h"

namespace dsec::network {
namespace {

using namespace std::string_literals;

std::string behind_length(size_t size, const std::string& bytes) {
  std::string out;
  append_number(out, size, bytes.size());
  return out + bytes;
}

std::string name_extension(const std::string& name) {
  return "\0\0"s + behind_length(2, behind_length(2, '\0' + behind_length(2, name)));
}

// In records of that size.
std::string client_hello(const std::string& extensions, size_t record_size = 16'384) {
  const std::string hello = '\1' + behind_length(3, std::string(34, 'r') + "\0\0\2cc\1\0"s +
                                                        behind_length(2, extensions));
  std::string records;
  for (size_t at = 0; at < hello.size(); at += record_size) {
    records += "\x16\3\1" + behind_length(2, hello.substr(at, record_size));
  }
  return records;
}

RC_GTEST_PROP(Opening, FindsTheNameHoweverTheHelloIsCut, ()) {
  const std::string hello =
      client_hello("\0\5\0\1x"s + name_extension("a.test"), *rc::gen::inRange<size_t>(1, 100));
  const std::string start = hello.substr(0, *rc::gen::inRange<size_t>(0, hello.size()));
  RC_ASSERT(Opening::parse(start).kind == Opening::Kind::incomplete);
  const Opening whole = Opening::parse(hello);
  RC_ASSERT(whole.kind == Opening::Kind::tls && !whole.malformed && whole.host == "a.test");
}

TEST(Opening, TwoNamesOrNoEndAreMalformed) {
  EXPECT_TRUE(Opening::parse(client_hello(name_extension("a") + name_extension("b"))).malformed);
  EXPECT_TRUE(Opening::parse("GET / HTTP/1.1\r\nHost: a\r\nHOST: b\r\n\r\n").malformed);
  EXPECT_TRUE(Opening::parse("GET /" + std::string(kLongestOpening, 'a')).malformed);
  EXPECT_EQ(Opening::parse("GET / HTTP/1.1\r\nhost: [::1]:80\r\n\r\n").host, "[::1]");
}

TEST(Opening, OtherProtocolsAreKnownAtOnce) {
  for (const char* bytes : {"SSH-2.0-OpenSSH\r\n", "EHLO me\r\n", "*1\r\n", "PRI * HTTP/2.0\r\n"}) {
    EXPECT_EQ(Opening::parse(bytes).kind, Opening::Kind::other) << bytes;
  }
}

RC_GTEST_PROP(Packet, AReaddressedOneIsAsIfMadeSo,
              (std::array<uint32_t, 4> ips, std::array<uint16_t, 4> ports, std::string payload)) {
  std::string bytes = make_datagram({ips[0], ports[0]}, {ips[1], ports[1]}, payload);
  Packet packet = Packet::parse(bytes).value_or(Packet());
  RC_ASSERT(packet.payload == payload);
  packet.readdress({ips[2], ports[2]}, {ips[3], ports[3]});
  RC_ASSERT(checksum_of(bytes.substr(0, 20)) == 0);
  RC_ASSERT(bytes.substr(12) ==
            make_datagram({ips[2], ports[2]}, {ips[3], ports[3]}, payload).substr(12));
}

TEST(Packet, AResetIsNeverAnswered) {
  std::string reset = make_refusal({.from = {1, 2}, .to = {3, 4}, .flags = kSyn, .sequence = 9});
  const Packet parsed = Packet::parse(reset).value_or(Packet());
  EXPECT_EQ(parsed.acknowledged, 10);
  EXPECT_EQ(make_refusal(parsed), "");
}

TEST(Dns, ADotWithinALabelMakesNoOtherName) {
  const std::string head = "id\1\0\0\1\0\0\0\0\0\0"s;
  EXPECT_EQ(Query::parse(head + "\3a.b\4test\0\0\1\0\1"s).value_or(Query()).name, "a?b.test");
  EXPECT_FALSE(Query::parse(head + "\xc0\x0c\0\1\0\1"s));
}

// Gives the DHCP message of the reply.
std::string ask_dhcp(const std::string& options) {
  std::string request = "\1\1\6\0XID!"s;
  request.resize(236);
  request += "\x63\x82\x53\x63" + options;
  std::string frame = "routerguest!\x08\0"s + make_datagram({0, 68}, {UINT32_MAX, 67}, request);
  std::string reply = Ethernet().take(frame).reply;
  EXPECT_EQ(reply.substr(kFramePrefix, 6), "guest!");
  reply.erase(0, kFramePrefix + kEthernetHeader);
  return std::string(Packet::parse(reply).value_or(Packet()).payload);
}

TEST(Ethernet, DhcpGivesTheOneAddressAndRefusesAnother) {
  const std::string offer = ask_dhcp("\x35\1\1\xff");
  EXPECT_EQ(offer.substr(4, 4), "XID!");
  EXPECT_EQ(Reader(offer.substr(16)).u32(), kOwnAddress);
  EXPECT_EQ(offer.substr(240, 3), "\x35\1\2");
  EXPECT_EQ(ask_dhcp("\x35\1\3\x32\4\xc6\x12\0\2"s).substr(240, 3), "\x35\1\5");
  EXPECT_EQ(ask_dhcp("\x35\1\3\x32\4\x0a\0\0\2"s).substr(240, 3), "\x35\1\6");
}

TEST(Mask, HoldsBackAsMuchOfAWrongGuessAsOfARightOne) {
  const auto passed_of = [](std::string_view text) {
    Mask mask;
    mask.add("Bearer abcdefghij");
    return mask.pass(text).size();
  };
  EXPECT_EQ(passed_of("my guess is abc"), passed_of("my guess is xyz"));
  EXPECT_EQ(passed_of("data: abc\n"), 10U);
}

TEST(Mask, HidesAllOfAValueOfManyParts) {
  Mask mask;
  mask.add("a=short; b=0123456789abcdef");
  std::string text = "a=short; b=0123456789abcdef and 0123456789abcdef";
  mask.apply(text);
  EXPECT_EQ(text, std::string(27, '*') + " and " + std::string(16, '*'));
}

TEST(WebHeads, APathIsReadAsAnyServerMight) {
  EXPECT_EQ(plain_path("//%4epm/./a;x\\b?c=/../"), "/npm/a/b/");
  for (const char* path : {"/a/../b", "/a/%2e%2E/b", "/a/..;/b", "/a%2f..", "/a\\..\\b"}) {
    EXPECT_EQ(plain_path(path), std::nullopt) << path;
  }
}

RC_GTEST_PROP(Mask, HidesASecretHoweverItIsCut, ()) {
  const std::vector<std::string> parts = {"abababac", "ab", "a", "c", "-"};
  std::string text;
  for (const auto& part :
       *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(parts))) {
    text += part;
  }
  Mask mask;
  mask.add("Bearer abababac");
  std::string passed;
  for (size_t at = 0, size = 0; at < text.size(); at += size) {
    size = *rc::gen::inRange<size_t>(1, 12);
    passed += mask.pass(text.substr(at, size));
  }
  passed += mask.pass({});
  mask.apply(text);
  RC_ASSERT(passed == text);
  RC_ASSERT(passed.find("abababac") == std::string::npos);
}

}  // namespace
}  // namespace dsec::network
