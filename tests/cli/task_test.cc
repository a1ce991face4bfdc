// The parsers and the matcher behind `dsec task check`.
#include <gmock/gmock.h>
#include <zlib.h>

#include <random>

#include "cli/task/git_history.h"
#include "cli/task/task_file.h"

namespace dsec::cli {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string task_text(int id) {
  return cat(R"({"id": )", id, R"(, "image": "i", "setup": "a\n]",)",
             R"( "verifier": {"command": "t", "keep": ["/a"]}})");
}

std::string mutated(std::string text, std::mt19937& random) {
  for (size_t count = 1 + random() % 3; count > 0; --count) {
    const size_t at = random() % text.size();
    text.replace(at, random() % 2, 1, random() % 2 ? text[random() % text.size()] : char(random()));
  }
  return random() % 4 == 0 ? text.substr(0, random() % text.size()) : text;
}

TEST(TaskFile, EveryLayoutGivesTheSameTasks) {
  const std::string first = task_text(1);
  const std::string second = task_text(2);
  for (const std::string& text : {
           cat(first, '\n', second),
           cat("\xef\xbb\xbf\r\n", first, "\r\n\r\n \t\r\n\xef\xbb\xbf", second, "\r\n"),
           cat('[', first, ',', second, ']'),
           cat("[\n", first, "\n]\n[]\n[", second, "]\n"),
       }) {
    const auto tasks = parse_tasks(text);
    ASSERT_TRUE(tasks) << tasks.error().message;
    ASSERT_EQ(tasks->size(), 2);
    EXPECT_EQ(tasks->back().id, "2");
    EXPECT_EQ(text_at(tasks->back().setup.command, "command"), "a\n]");
  }
}

TEST(TaskFile, ABadTaskIsNamedByItsLine) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"id": "x", "image": "i")", "not valid JSON"},
      {"7", "must be a JSON object"},
      {task_text(1), "the task at line 1 has the id"},
      {R"({"id": "x"})", R"("image" is required)"},
      {R"({"id": "x", "image": "i"})", R"("verifier": it is required)"},
      {R"({"id": "x", "image": "i", "verifier": {"command": ""}})", R"("keep" is required)"},
      {R"({"id": "x", "image": "i", "verifier": {"command": "", "keep": ["a"]}})", "start with /"},
      {R"({"id": "x", "image": "i", "sandbox": {"memory": 1}})", R"(unknown field "memory")"},
      {R"({"id": "x", "image": "i", "setup": {"cwd": "/"}})", R"("setup": give either)"},
      {R"({"id": "x", "image": "i", "solution": 1})", "must be an object"},
  };
  for (const auto& [line, naming] : cases) {
    const auto tasks = parse_tasks(cat(task_text(1), "\r\n\n", line, '\n', task_text(2)));
    ASSERT_FALSE(tasks) << line;
    EXPECT_THAT(tasks.error().message, AllOf(StartsWith("line 3: "), HasSubstr(naming)));
  }
  EXPECT_THAT(parse_tasks(" []\n").error().message, HasSubstr("no tasks"));
  EXPECT_THAT(parse_tasks('[' + task_text(1)).error().message, HasSubstr("ends inside"));
}

TEST(TaskFile, DamageGivesTasksOrAnError) {
  std::mt19937 random(1);
  const std::string whole = cat("[", task_text(1), ",\n", task_text(2), "]");
  for (int round = 0; round < 3000; ++round) {
    const auto tasks = parse_tasks(mutated(whole, random));
    EXPECT_TRUE(tasks ? !tasks->empty() : tasks.error().code == Code::invalid_request);
  }
}

TEST(Clues, OnlyWhatTheSolutionAddsGivesItAway) {
  const std::string head = "def area(width, height):\n  check(width)\n  check(height)\n";
  const std::string tail = "  log(result)\n  return result\n";
  const std::string before = head + "  result = width + height\n" + tail;
  const std::string after = head + "  result = width * height\n" + tail;
  const Clues clues({{TaskSecret::Kind::solved_file, "/a/area.py", after},
                     {TaskSecret::Kind::solved_file, "/a/answer", "42\n"}},
                    {before});
  EXPECT_TRUE(clues.found_in("/x", before).empty());
  EXPECT_TRUE(clues.found_in("/x", "  result = width * height\n").empty());
  EXPECT_EQ(clues.found_in("/x", "import os\r\n" + after + "more()\n").size(), 1);
  EXPECT_TRUE(clues.found_in("/etc/count", "42\n").empty());
  EXPECT_EQ(clues.found_in("/tmp/answer.bak", "42").size(), 1);
}

TEST(Clues, ASmallEditThatOtherFilesShareGivesNothingAway) {
  const std::string body =
      "def area(width, height):\n  check(width)\n  check(height)\n"
      "  result = width * height\n  log(result)\n  count(result)\n  save(result)\n";
  const std::string imports = "import json\nimport os\nimport re\nimport sys\nimport time\n";
  const std::string guard = "except KeyError:\n  return None\nfinally:\n";
  const Clues clues({{TaskSecret::Kind::solved_file, "/a/imports.py", imports + body},
                     {TaskSecret::Kind::solved_file, "/a/guard.py", body + guard}},
                    {"import json\nimport os\nimport sys\nimport time\n" + body,
                     body + "except KeyError:\n  return None\n"});
  EXPECT_TRUE(clues.found_in("/x", imports + "other()\n" + guard).empty());
  EXPECT_EQ(clues.found_in("/x", body + guard + "more()\n").size(), 1);
}

std::string deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return packed.substr(0, size);
}

TEST(GitObjects, ADeltaCopiesAndInserts) {
  const std::string delta = "\x06\x05\x91\x02\x03\x02xy";
  EXPECT_EQ(apply_git_delta("abcdef", delta).value(), "cdexy");
  EXPECT_FALSE(apply_git_delta("abcde", delta));
  std::mt19937 random(2);
  for (int round = 0; round < 20'000; ++round) {
    EXPECT_LT(apply_git_delta("abcdef", mutated(delta, random)).value_or("").size(), 128);
  }
}

// A commit in a pack, its tree as a loose object, and a second commit as a delta of the first.
TEST(GitObjects, ADamagedRepositoryGivesAReportOrAnError) {
  using namespace std::string_literals;
  const std::string ids[] = {std::string(20, '\1'), std::string(20, '\2'), std::string(20, '\3')};
  const std::string commit = cat("tree ", to_hex(ids[2]), "\n\n");
  const std::string first = "\x10" + deflated(commit);
  std::string index = "\xfftOc\0\0\0\2"s + std::string(255 * 4, '\0');
  index += cat("\0\0\0\2"s, ids[0], ids[1], std::string(8, '\0'), "\0\0\0\4\0\0\0"s,
               char(4 + first.size()));
  const std::map<std::string, std::string> whole = {
      {"objects/pack/p.idx", index},
      {"objects/pack/p.pack",
       cat("PACK", first, '\x60', char(first.size()), deflated("\x2f\x2f\x90\x2f"))},
      {cat("objects/03/", to_hex(ids[2]).substr(2)), deflated("tree 0\0"s + "644 f\0"s + ids[1])},
      {"packed-refs", to_hex(ids[0]) + " refs/heads/main\n"},
  };
  const Clues clues({}, {});
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    auto files = whole;
    std::string& victim = std::next(files.begin(), round % 4)->second;
    victim = round == 0 ? victim : mutated(victim, random);
    const GitRepository repository{"ref: refs/heads/main\n", {files.begin(), files.end()}};
    const auto report = inspect_repository(repository, clues, true);
    refused += report ? 0 : 1;
    GitObjects objects(20);
    const auto second =
        objects.add(repository.files, "objects/").and_then([&] { return objects.read(ids[1]); });
    if (round == 0) {
      EXPECT_THAT(report.value().tracked, testing::ElementsAre("/f"));
      EXPECT_EQ(second.value()->bytes, commit);
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace dsec::cli
