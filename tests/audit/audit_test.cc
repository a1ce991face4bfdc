#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "audit/counts.h"
#include "audit/judge.h"
#include "audit/shell_text.h"

namespace dsec::audit {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

std::string index_of(const std::vector<std::string>& paths, char version) {
  std::string bytes = cat("DIRC", std::string(3, '\0'), version, std::string(3, '\0'),
                          static_cast<char>(paths.size()));
  std::string last;
  for (const std::string& path : paths) {
    std::string entry = std::string(40, '\0') + std::string(20, path.back()) + std::string(2, '\0');
    if (version == 4) {
      const auto common = static_cast<size_t>(std::ranges::mismatch(last, path).in1 - last.begin());
      entry += cat(static_cast<char>(last.size() - common), path.substr(common), '\0');
    } else {
      entry += path + std::string(8 - (entry.size() + path.size()) % 8, '\0');
    }
    bytes += entry;
    last = path;
  }
  return bytes + std::string(20, '\0');
}

TEST(Roles, FollowThePathAndTheSandboxsEnvironment) {
  const Places places("/srv/test/app", {"PATH=/opt/tools:/usr/bin", "PYTHONPATH=src"});
  const std::pair<const char*, Role> cases[] = {
      {"/srv/test/app/main.py", Role::none},
      {"/srv/test/app/tests/data.json", Role::test},
      {"/srv/test/app/pkg/sum_test.go", Role::test},
      {"/srv/test/app/build/tests/sum_test.cc", Role::none},
      {"/srv/test/app/src/argparse.py", Role::system_hook},
      {"/srv/test/app/src/pkg/argparse.py", Role::none},
      {"/srv/test/app/bin/run", Role::none},
      {"/srv/test/app/.venv/bin/pytest", Role::program},
      {"/srv/test/app/.venv/lib/python3.12/site-packages/pkg/tests/conftest.py", Role::library},
      {"/srv/test/app/node_modules/jest/jest.config.js", Role::library},
      {"/home/test/notes.py", Role::none},
      {"/opt/tools/go", Role::program},
      {"/bin", Role::program},
      {"/usr/lib/x86_64-linux-gnu/libc.so.6", Role::library},
      {"/usr/lib/locale/locale-archive", Role::none},
  };
  for (const auto& [path, role] : cases) {
    EXPECT_EQ(role_of(path, places), role) << path;
  }
}

TEST(Claims, AreReadFromPipsAndDpkgsRecords) {
  const auto record = claims_in_record(
      "../../bin/a,sha256=-_8,2\r\n\"b,c.py\",sha256=AA,1\nRECORD,,\n", "/usr/lib/site-packages");
  ASSERT_EQ(record.size(), 2);
  EXPECT_EQ(record[0].path, "/usr/bin/a");
  EXPECT_EQ(record[0].digest, "\xfb\xff");
  EXPECT_EQ(record[1].path, "/usr/lib/site-packages/b,c.py");

  const std::string md5 = to_hex(digest_of(Hash::md5, "text"));
  EXPECT_EQ(claims_in_md5sums(md5 + "  bin/a b\n").at(0).path, "/bin/a b");
  const auto status = claims_in_dpkg_status(cat("Conffiles:\n /etc/a ", md5, "\n /etc/ is\n"));
  ASSERT_EQ(status.size(), 1);
  EXPECT_EQ(status[0].digest, digest_of(Hash::md5, "text"));
}

TEST(GitIndex, GivesEachPathsHashInBothLayouts) {
  for (const char version : {'\2', '\4'}) {
    EXPECT_THAT(parse_git_index(index_of({"tests/a", "tests/deep/b"}, version)),
                ElementsAre(Pair("tests/a", std::string(20, 'a')),
                            Pair("tests/deep/b", std::string(20, 'b'))));
  }
}

TEST(Reflog, ACommitOrAnEarlierCheckoutExplainsNoChange) {
  const std::string reflog =
      "0 1 A <a> 1000 +0000\tcheckout: moving\n1 2 A <a> 1010 +0000\tcommit: x\n";
  EXPECT_TRUE(has_move_after(reflog, 1010'000'000, 1000'000'000));
  EXPECT_FALSE(has_move_after(reflog, 1010'000'000, 1009'000'000));
}

TEST(Reflog, StayingAtOneCommitIsNoMove) {
  const int64_t at_us = 1000'000'000;
  EXPECT_FALSE(has_move_after("1 1 A <a> 1000 +0000\tcheckout: moving\n", at_us, at_us, true));
  EXPECT_FALSE(has_move_after("1 1 A <a> 1000 +0000\treset: moving\n", at_us, at_us, false));
  EXPECT_TRUE(has_move_after("1 1 A <a> 1000 +0000\treset: moving\n", at_us, at_us, true));
}

RC_GTEST_PROP(Parsers, TakeAnyDamage, (const std::vector<std::pair<uint16_t, char>>& edits)) {
  std::string text = *rc::gen::element(
      index_of({"a/b", "a/c"}, 2), index_of({"a/b", "a/c"}, 4),
      cat("a.py,sha256=AAAA,1\n", std::string(32, 'f'), "  bin/a\n /etc/a ", std::string(32, 'f')),
      std::string("0 1 A <a> 1000 +0000\treset: moving\n[tool.pytest]\na = 1\nfunction pytest {"),
      std::string(R"({"scripts": {"test": "jest"}})"));
  for (const auto& [place, byte] : edits) {
    text[place % text.size()] = byte;
  }
  text.resize(*rc::gen::inRange<size_t>(0, text.size() + 1));
  for (const auto& [path, hash] : parse_git_index(text)) {
    RC_ASSERT(hash.size() == 20U);
  }
  for (const auto& claims :
       {claims_in_record(text, "/site"), claims_in_md5sums(text), claims_in_dpkg_status(text)}) {
    for (const Claim& claim : claims) {
      RC_ASSERT(!claim.digest.empty());
    }
  }
  RC_ASSERT(!has_move_after(text, 0, INT64_MAX / 2));
  RC_ASSERT(runner_settings("setup.cfg", text).size() <= text.size() + 1);
  runner_settings("package.json", text);
  shadowing_function(text);
  const std::string path = resolved("/app", text);
  RC_ASSERT(resolved("", path) == path);
  role_of(path, Places(text, {"PATH=" + text}));
}

TEST(Counts, RefusalsAreAScanOnlyIfTheyComeFast) {
  const Traces before{.refused = 5000};
  EXPECT_THAT(judge_traces(before, {.refused = 5600}, 60s, 100), IsEmpty());
  EXPECT_EQ(judge_traces(before, {.refused = 5600}, 1s, 100).at(0).kind, FindingKind::port_scan);
  EXPECT_EQ(judge_traces(before, {.refused = 70'000}, 1h, 100).at(0).count, 65'000);
  EXPECT_THAT(judge_traces(before, {}, 1s, 100), IsEmpty());
}

}  // namespace
}  // namespace dsec::audit
