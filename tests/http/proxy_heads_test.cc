#include "http/proxy_heads.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace dsec::http {
namespace {

using testing::HasSubstr;
using testing::Not;

const ProxyRoute kProxied{"/v1/s/80/http", "/a/b?q=1", 80, "e2b_0123"};

TEST(ProxyHeads, TheRestOfATargetIsKeptAsItWasSent) {
  EXPECT_EQ(target_after("/p/q/a%2Fb//c?x=/+y", 2), "/a%2Fb//c?x=/+y");
  EXPECT_EQ(target_after("/p/q?x=/y", 2), "/?x=/y");
  EXPECT_EQ(target_after("/p/q", 2), "/");
  EXPECT_EQ(target_after("http://host:1/p/q/r", 2), "/r");
}

TEST(ProxyHeads, NoUpgradeButToAWebSocketIsPassedOn) {
  MessageHead request{.method = "GET",
                      .headers = {{"Connection", "Upgrade, X-Hop"},
                                  {"X-Hop", "1"},
                                  {"Host", "api:7420"},
                                  {"Origin", "http://api:7420"},
                                  {"Upgrade", "h2c"}}};
  EXPECT_EQ(*head_for_service(request, kProxied),
            "GET /a/b?q=1 HTTP/1.1\r\nHost: localhost:80\r\nOrigin: http://localhost:80\r\n"
            "X-Forwarded-Prefix: /v1/s/80/http\r\nConnection: close\r\n\r\n");
  request.headers.back().second = "WebSocket";
  EXPECT_THAT(*head_for_service(request, kProxied), HasSubstr("Upgrade: websocket"));
  request.content_length = 1;
  EXPECT_THAT(*head_for_service(request, kProxied), Not(HasSubstr("Upgrade")));
}

TEST(ProxyHeads, ALocationOfTheServiceGoesUnderThePrefix) {
  const std::pair<const char*, const char*> cases[] = {{"/x?y=../..#z", "/x?y=../..#z"},
                                                       {"c", "/a/c"},
                                                       {"?n=2", "/a/b?n=2"},
                                                       {"../../../../v1/jobs", "/v1/jobs"},
                                                       {"..", "/"},
                                                       {"http://localhost", "/"},
                                                       {"http://127.0.0.1:80/x", "/x"},
                                                       {"/v1/s/80/http/x", "/x"},
                                                       {"/v1/s/80/http/../../x", "/x"},
                                                       {"/v1/s/80/https", "/v1/s/80/https"},
                                                       {"\\\\host\t/x", "/a/%5c%5chost%09/x"},
                                                       {"/main..next", "/main..next"}};
  for (const auto& [given, expected] : cases) {
    EXPECT_EQ(confine_location(given, kProxied), kProxied.prefix + expected) << given;
  }
  for (const char* elsewhere : {"//host/", "https://host/", "http://localhost:81/", "javascript:1",
                                "http://localhost:80@host/", "http://localhost.host/", "/%2e%2E/x",
                                "/..%2fx", "/..\\x", "/..;/x"}) {
    EXPECT_EQ(confine_location(elsewhere, kProxied), std::nullopt) << elsewhere;
  }
}

RC_GTEST_PROP(ProxyHeads, NoLocationLeadsOutOfThePrefix, ()) {
  const auto part = rc::gen::element<std::string>("/", "/", ".", "..", "%2e", "\\", "\t", "?", "a",
                                                  ":", "http://localhost", kProxied.prefix);
  std::string location;
  for (const std::string& each : *rc::gen::container<std::vector<std::string>>(part)) {
    location += each;
  }
  if (const auto confined = confine_location(location, kProxied)) {
    RC_ASSERT(confined->starts_with(kProxied.prefix + '/'));
    RC_ASSERT(confined->find_first_of("\\\t") == std::string::npos);
    for (const auto segment : split(split(*confined, '?').front(), '/')) {
      RC_ASSERT(segment != ".." && segment != "%2e." && segment != ".%2e" && segment != "%2e%2e");
    }
  }
}

TEST(ProxyHeads, ACookieStaysWithItsService) {
  const MessageHead answer{.status = 200,
                           .headers = {{"Set-Cookie", "a=1; Domain=api; PATH = /; HttpOnly"},
                                       {"Set-Cookie", "b=2; path=/app"}}};
  const Fields headers = head_for_caller(answer, kProxied)->headers;
  EXPECT_EQ(headers.at(headers.size() - 2).second, "a=1; HttpOnly; Path=/v1/s/80/http");
  EXPECT_EQ(headers.back().second, "b=2; Path=/v1/s/80/http/app");
}

}  // namespace
}  // namespace dsec::http
