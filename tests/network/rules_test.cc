#include "network/rules.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "network/url.h"

namespace dsec::network {
namespace {

using testing::HasSubstr;

Rules rules_of(const std::vector<std::string>& allowed, const std::vector<std::string>& denied) {
  Rules rules;
  for (const std::string& text : allowed) {
    rules.allowed.push_back(Rule::parse(text).value());
  }
  for (const std::string& text : denied) {
    rules.denied.push_back(Rule::parse(text).value());
  }
  return rules;
}

Target at(std::string_view host, uint16_t port = 443) {
  return Target::of(host, port).value_or(Target{"unparsed"});
}

TEST(Rule, IsReadAsPeopleWriteIt) {
  const std::pair<std::string, std::string> cases[] = {
      {"Example.COM.", "example.com"},
      {"*.Example.com:8443", "*.example.com:8443"},
      {"*:443", "*:443"},
      {"pypi:443", "pypi:443"},
      {"mirror.", "mirror."},
      {"192.0.2.0/24:22", "192.0.2.0/24:22"},
      {"192.0.2.7/32", "192.0.2.7"},
      {"2001:DB8::/32", "[2001:db8::/32]"},
      {"[2001:db8::1]:80", "[2001:db8::1]:80"},
      {"::ffff:10.0.0.1", "10.0.0.1"},
  };
  for (const auto& [written, read] : cases) {
    EXPECT_EQ(Rule::parse(written).value().text(), read);
  }
}

TEST(Rule, SaysWhatIsWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"https://example.com", "URL"}, {"example.com/simple", "no path"},
      {"a.*.com", "stands alone"},    {"*example.com", "stands alone"},
      {"example.com:", "port"},       {"example.com:65536", "port"},
      {"example.com:80-90", "port"},  {"10.1.2.3/8", "write 10.0.0.0/8"},
      {"10.0.0.0/33", "range"},       {"b\xc3\xbc\x63her.example", "xn--"},
      {"10.0.0", "not a group"},      {"0x7f.0x1", "not a group"},
      {"2130706433", "not a group"},  {" example.com", "not a group"},
      {"a..com", "not a group"},      {"", "not a group"},
  };
  for (const auto& [written, why] : cases) {
    const auto rule = Rule::parse(written);
    ASSERT_FALSE(rule) << written;
    EXPECT_THAT(rule.error().message, HasSubstr(why)) << written;
  }
}

RC_GTEST_PROP(Rule, ItsTextParsesToItself, ()) {
  const std::vector<std::string> parts = {"*", ".",  ":",  "/",  "[",     "]",   "a", "B",   "com",
                                          "0", "10", "24", "::", "0.0.0", "443", "-", "ffff"};
  std::string written;
  for (const auto& part : *rc::gen::resize(
           7, rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(parts)))) {
    written += part;
  }
  if (const auto rule = Rule::parse(written)) {
    const auto again = Rule::parse(rule->text());
    RC_ASSERT(again.has_value());
    RC_ASSERT(again->text() == rule->text());
    RC_ASSERT(again->kind == rule->kind);
  }
}

TEST(Rules, AWildcardTakesSubdomainsAlone) {
  const Rules rules = rules_of({"*.example.com"}, {});
  EXPECT_TRUE(rules.allows(at("a.b.example.com")));
  EXPECT_FALSE(rules.allows(at("example.com")));
  EXPECT_FALSE(rules.allows(at("badexample.com")));
  EXPECT_FALSE(rules.allows(at("example.com.evil.test")));
}

TEST(Rules, ANameIsLookedUpIfSomePortOfItIsOpen) {
  const Rules rules = rules_of({"a.test:443", "b.test", "c.test"}, {"b.test:80", "c.test"});
  EXPECT_TRUE(rules.allows(at("a.test", 0)));
  EXPECT_FALSE(rules.allows(at("a.test", 80)));
  EXPECT_TRUE(rules.allows(at("b.test", 0)));
  EXPECT_FALSE(rules.allows(at("b.test", 80)));
  EXPECT_FALSE(rules.allows(at("c.test", 0)));
}

TEST(Rules, ARangeOfOneVersionHoldsNoAddressOfTheOther) {
  EXPECT_FALSE(rules_of({"::/0"}, {}).allows(at("192.0.2.1")));
  EXPECT_FALSE(rules_of({"0.0.0.0/0"}, {}).allows(at("[2001:db8::1]")));
  EXPECT_TRUE(rules_of({"0.0.0.0/0"}, {}).allows(at("192.0.2.1")));
}

TEST(Address, IsPrivateInEverySpelling) {
  for (const char* text : {"0.0.0.0", "10.1.2.3", "100.100.100.200", "127.0.0.53", "169.254.0.1",
                           "172.31.255.255", "192.168.0.1", "198.19.0.1", "255.255.255.255",
                           "::", "::1", "::10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1",
                           "2002:a00:1::", "2001::1", "fd00::1", "fe80::1", "ff02::1"}) {
    EXPECT_TRUE(is_private(at(text).address.value_or(Address::of(0x01010101)))) << text;
  }
  for (const char* text :
       {"172.32.0.1", "100.128.0.1", "203.0.113.1", "2001:db8::1", "64:ff9b::203.0.113.1"}) {
    EXPECT_FALSE(is_private(at(text).address.value_or(Address()))) << text;
  }
}

TEST(Url, KeepsItsPasswordApart) {
  const Url url = Url::parse("https://me:p%40ss@Mirror.test:443/simple/").value();
  EXPECT_EQ(url.text(), "https://mirror.test/simple/");
  EXPECT_EQ(url.authorization, "Basic bWU6cEBzcw==");
  EXPECT_EQ(Url::parse("http://[::1]:81").value().text(), "http://[::1]:81");
  EXPECT_THAT(Url::parse("https://me:hidden@bad host/").error().message,
              testing::Not(HasSubstr("hidden")));
}

}  // namespace
}  // namespace dsec::network
