// The files that `dsec eval` reads: predictions, SWE-bench's instances, and its own journal.
#include <gmock/gmock.h>

#include <random>

#include "cli/eval/plan.h"
#include "cli/eval/predictions.h"
#include "cli/task/task_file.h"
#include "scratch.h"

namespace dsec::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string as_utf16(std::u16string_view text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\ufeff" + std::u16string(text)) {
    const auto low = static_cast<char>(unit & 0xff);
    const auto high = static_cast<char>(unit >> 8);
    bytes += is_big_endian ? cat(high, low) : cat(low, high);
  }
  return bytes;
}

std::string with_damage(std::string text, std::mt19937& random) {
  for (size_t count = 1 + random() % 3; count > 0; --count) {
    const char byte = random() % 2 ? text[random() % text.size()] : static_cast<char>(random());
    text.replace(random() % text.size(), random() % 2, random() % 2, byte);
  }
  return random() % 4 == 0 ? text.substr(0, random() % text.size()) : text;
}

json::object swe_instance(const json::object& changes = {}) {
  json::object fields{{"instance_id", "Django__django-1"},
                      {"repo", "django/django"},
                      {"version", "3.1"},
                      {"base_commit", "abc123"},
                      {"test_patch",
                       "diff --git a/tests/a/old.py b/tests/a/$(new).py\n"
                       "diff --git a/tests/a/data.json b/tests/a/data.json\n"},
                      {"FAIL_TO_PASS", R"(["one"])"},
                      {"PASS_TO_PASS", json::array{"two", "three"}}};
  for (const auto& change : changes) {
    fields[change.key()] = change.value();
  }
  return fields;
}

TEST(Predictions, EveryLayoutAndEncodingGivesTheSame) {
  constexpr std::u16string_view kWide =
      u"{\"id\": 1, \"patch\": null}\r\n{\"id\": \"b\", \"command\": \"é😀\"}\r\n";
  for (
      const std::string& bytes : std::vector<std::string>{
          "{\"id\": 1, \"patch\": \" \\n\"}\n{\"id\": \"b\", \"command\": \"é😀\"}",
          R"([{"instance_id": "1", "model_patch": "", "patch": "x"}, {"id": "b", "command": "é😀"}])",
          "{\"1\": {\"model_patch\": null},\n\"b\" : {\"id\": \"b\", \"command\": \"é😀\"} }\n",
          as_utf16(kWide, false),
          as_utf16(kWide, true),
      }) {
    const auto parsed = parse_predictions(bytes);
    ASSERT_TRUE(parsed) << parsed.error().message;
    ASSERT_EQ(parsed->by_task.size(), 2);
    EXPECT_TRUE(parsed->by_task.at("1").stage.empty());
    EXPECT_EQ(text_at(parsed->by_task.at("b").stage.command, "command"), "é😀");
    EXPECT_EQ(parsed->by_task.at("b").line, bytes.starts_with('[') ? 1 : 2);
  }
}

TEST(Predictions, ABadOneIsNamedByItsLine) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"patch": "x"})", R"(needs its task's "id")"},
      {R"({"id": "x", "diff": "x"})", R"(needs a "patch")"},
      {R"({"id": "x", "model_patch": 1})", "must be a string or null"},
      {R"({"id": "x", "cost": NaN})", "NaN}"},
      {R"({"id": "x", "patch": "a", "command": "b"})", "give either"},
      {R"({"id": "x", "command": {"comand": "b"}})", "unknown field"},
      {R"({"x": {"id": "y", "patch": ""}})", R"(says that it is for "y")"},
      {"{\"id\": \"\xe9\", \"patch\": null}", "not valid JSON in UTF-8"},
  };
  for (const auto& [line, naming] : cases) {
    const auto parsed = parse_predictions(cat(R"({"id": "a", "patch": null})", "\r\n\r\n", line));
    ASSERT_FALSE(parsed) << line;
    EXPECT_THAT(parsed.error().message, AllOf(StartsWith("line 3: "), HasSubstr(naming)));
  }
  EXPECT_EQ(parse_predictions(as_utf16(u"\n\n\xd800{}", false)).error().message,
            "line 3: it is not valid UTF-16");
  EXPECT_THAT(parse_predictions("{}").error().message, HasSubstr("no predictions"));
}

TEST(Predictions, TheLastForATaskCountsWithAWarning) {
  const auto parsed = parse_predictions("{\"a\": {\"patch\": \"x\"},\n\"a\": {\"patch\": null}}");
  EXPECT_TRUE(parsed.value().by_task.at("a").stage.empty());
  EXPECT_THAT(parsed->warnings, ElementsAre(StartsWith("line 2 replaces line 1")));
}

TEST(Predictions, DamageGivesPredictionsOrAnError) {
  std::mt19937 random(1);
  for (const std::string& whole :
       {std::string("{\"a\": {\"patch\": \"x\"},\n\"b\": {\"command\": \"y\"}}\n[]"),
        as_utf16(u"[{\"id\": \"😀\", \"patch\": null}]", false)}) {
    for (int round = 0; round < 3000; ++round) {
      const auto parsed = parse_predictions(with_damage(whole, random));
      EXPECT_TRUE(parsed ? !parsed->by_task.empty() : parsed.error().code == Code::invalid_request);
    }
  }
}

TEST(SweInstances, OneBecomesATaskWhosePathsAreNotShell) {
  const TaskSpec task = parse_tasks(to_text(swe_instance())).value().front();
  EXPECT_EQ(text_at(task.sandbox, "image"),
            "swebench/sweb.eval.x86_64.django_1776_django-1:latest");
  EXPECT_THAT(task.tests.value().fail_to_pass, ElementsAre("one"));
  EXPECT_THAT(task.tests->pass_to_pass, ElementsAre("two", "three"));
  const json::object& hidden = object_at(task.verifier, "files");
  EXPECT_EQ(text_at(hidden, "/dsec-eval/arguments"), "a.$(new)\n");
  EXPECT_THAT(text_at(hidden, "/dsec-eval/run.sh"),
              AllOf(HasSubstr("locale-gen"), HasSubstr("runtests.py"), Not(HasSubstr("$(new)"))));
  EXPECT_THAT(
      texts_at(task.verifier, "restore"),
      AllOf(testing::Contains("/testbed/.git"), testing::Contains("/testbed/tests/a/old.py")));
  const auto named = parse_swe_instance(swe_instance({{"image", "own"}}), {"r/{image}/{id}"});
  EXPECT_EQ(text_at(named.value().sandbox, "image"), "r/own/django__django-1");
}

TEST(SweInstances, WhatCannotBeGradedIsRefusedByName) {
  const std::pair<json::object, std::string> cases[] = {
      {{{"repo", "tokio-rs/axum"}}, "tokio-rs/axum"},
      {{{"log_parser", "parse_log_cargo"}}, "parse_log_cargo"},
      {{{"eval_type", "fail_only"}}, "fail_only"},
      {{{"image_assets", R"({"test_patch": [{"path": "a.png"}]})"}}, "image_assets"},
      {{{"FAIL_TO_PASS", "[]"}, {"PASS_TO_PASS", "[]"}}, "names no tests"},
  };
  for (const auto& [changes, naming] : cases) {
    EXPECT_THAT(parse_swe_instance(swe_instance(changes), {}).value().refusal, HasSubstr(naming));
  }
}

TEST(SweInstances, AMalformedOneIsAnError) {
  const std::pair<json::object, std::string> cases[] = {
      {{{"version", 1.1}}, "1.10"},
      {{{"base_commit", "a; reboot"}}, "must be a hash"},
      {{{"FAIL_TO_PASS", "['one']"}}, "FAIL_TO_PASS"},
      {{{"test_patch", nullptr}}, "test_patch"},
      {{{"eval_script", "pytest"}}, "Start Test Output"},
  };
  for (const auto& [changes, naming] : cases) {
    const auto tasks = parse_tasks('\n' + to_text(swe_instance(changes)));
    ASSERT_FALSE(tasks) << naming;
    EXPECT_THAT(tasks.error().message, AllOf(StartsWith("line 2: "), HasSubstr(naming)));
  }
}

TEST(SweInstances, DamageGivesATaskARefusalOrAnError) {
  std::mt19937 random(2);
  const std::string whole = to_text(swe_instance());
  for (int round = 0; round < 3000; ++round) {
    const auto tasks = parse_tasks(with_damage(whole, random));
    EXPECT_TRUE(tasks ? tasks->front().tests.has_value() == tasks->front().refusal.empty()
                      : tasks.error().code == Code::invalid_request);
  }
}

Trial trial_from(std::string_view task) {
  return {parse_tasks(task).value().front(), Trial::Kind::command, {{}, {{"command", "true"}}}};
}

constexpr std::string_view kPlainTask =
    R"({"id": "a", "image": "i", "verifier": {"command": "t", "keep": [], "timeout_s": 5}})";

TEST(EvalPlan, OnlyWhatCanChangeAGradeChangesTheFingerprint) {
  Trial trial = trial_from(kPlainTask);
  const std::string first = fingerprint_of(trial);
  EXPECT_EQ(first, fingerprint_of(trial_from(R"({"metadata": 1, "layers": null, "image": "i",
      "verifier": {"timeout_s": 5.0, "keep": [], "command": "t"}, "id": "a"})")));
  trial.sandbox["secrets"] = "new";
  EXPECT_EQ(first, fingerprint_of(trial));
  trial.work.command["command"] = "false";
  EXPECT_NE(first, fingerprint_of(trial));
}

TEST(EvalPlan, AnOpenAttemptIsJoinedUnlessItsTaskHasChanged) {
  const Trial trial = trial_from(kPlainTask);
  const std::vector<JournalEntry> earlier{{"a", "older", {"job", "first"}},
                                          {"a", fingerprint_of(trial), {"job", "second"}},
                                          {"not chosen", "any", {"job", "third"}}};
  const EvalPlan plan = plan_eval({trial}, earlier, {}, false);
  EXPECT_EQ(plan.trials.at(0).open.value().name, "second");
  EXPECT_THAT(plan.leftovers, ElementsAre(testing::Field(&TaskFootprint::name, "first")));
}

TEST(EvalJournal, CutAtAnyByteItKeepsItsWholeLinesAndTakesMore) {
  const Scratch scratch;
  const TaskSpec task = trial_from(kPlainTask).task;
  {
    const auto journal = EvalJournal::open(scratch.path("run"), true).value();
    EXPECT_THAT(EvalJournal::open(scratch.path("run"), true).error().message,
                HasSubstr("is using"));
    ASSERT_TRUE(journal->end(journal->begin(task, "print", {}).value(), {{"status", "passed"}}));
  }
  const std::string whole = scratch.read("run/journal.jsonl");
  std::mt19937 random(3);
  for (size_t size = whole.size(); size < whole.size() + 1; size -= 1 + random() % 24) {
    const std::string left = whole.substr(0, size);
    scratch.write("run/journal.jsonl", left);
    ASSERT_TRUE(EvalJournal::open(scratch.path("run"), true).value()->begin(task, "next", {}));
    const auto entries = EvalJournal::open(scratch.path("run"), true).value()->earlier();
    EXPECT_EQ(entries.size(), std::ranges::count(left, '\n') < 2 ? 1 : 2);
    EXPECT_EQ(entries.front().result.has_value(), left == whole);
    EXPECT_EQ(entries.back().fingerprint, "next");
  }
  scratch.write("run/journal.jsonl", whole + "{\n" + whole);
  EXPECT_THAT(EvalJournal::open(scratch.path("run"), true).error().message, HasSubstr("line 4: "));
}

}  // namespace
}  // namespace dsec::cli
