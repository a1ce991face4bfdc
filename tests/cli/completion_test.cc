#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "cli/completion/request.h"

namespace dsec::cli::completion {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Completion : public testing::Test {
 protected:
  Completion() {
    for (const auto part : {sandbox_grammar, image_grammar, key_grammar, server_grammar}) {
      std::ranges::move(part(arguments_), std::back_inserter(grammar_));
    }
  }

  Request read(const std::vector<std::string>& words) const { return read_line(grammar_, words); }

  size_t times_offered(const std::vector<std::string>& words, const std::string& word) const {
    return std::ranges::count(read(words).fixed, word, &Candidate::word);
  }

 private:
  Arguments arguments_;
  std::vector<Command> grammar_;
};

TEST(Choices, ComeFromAListButNotFromProse) {
  EXPECT_THAT(choices_in("viewer, runner (default) or admin"),
              ElementsAre("viewer", "runner", "admin"));
  EXPECT_THAT(choices_in("For a VM: a (default), b_c or d"), ElementsAre("a", "b_c", "d"));
  EXPECT_THAT(choices_in("the images or layers"), IsEmpty());
  EXPECT_THAT(choices_in("NAME or NAME@DIGEST"), IsEmpty());
  EXPECT_THAT(choices_in(""), IsEmpty());
}

TEST_F(Completion, CountsOperandsPastOptionsAndTheirValues) {
  EXPECT_EQ(read({"run", "-m", "64", "--dax", "--cpus=2", ""}).live, Live::images);
  EXPECT_EQ(read({"run", "base", ""}).live, Live::none);
  EXPECT_EQ(read({"rm", "a", "b", ""}).live, Live::sandboxes);
}

TEST_F(Completion, TellsNamesOfOneSpellingApart) {
  EXPECT_EQ(read({"key", "revoke", ""}).live, Live::none);
  EXPECT_EQ(read({"image", "import", "source", ""}).live, Live::none);
  EXPECT_EQ(read({"layer", "rm", ""}).live, Live::layers);
  EXPECT_EQ(read({"run", "--workdir", ""}).paths, Paths::none);
}

TEST_F(Completion, OffersTheChoicesOfAnOption) {
  EXPECT_EQ(times_offered({"ps", "--state", ""}, "paused"), 1);
  EXPECT_EQ(times_offered({"serve", "--log-format", ""}, "json"), 1);
}

TEST_F(Completion, OffersAnOptionAgainOnlyIfItMayRepeat) {
  EXPECT_EQ(times_offered({"run", "-m", "64", "--"}, "--memory"), 0);
  EXPECT_EQ(times_offered({"run", "-e", "A", "--"}, "--env"), 1);
}

TEST_F(Completion, OffersOnlySingleWordsWhateverWasTyped) {
  const std::vector<std::string> pool = {"run", "image", "rm", "cp", "",     "-",      "--",
                                         "-m",  "=",     "-=", " ",  "\xff", "--qos=", "image rm"};
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::vector<std::string> words(random() % 5);
    std::ranges::generate(words, [&] { return pool[random() % pool.size()]; });
    for (const Candidate& candidate : read(words).fixed) {
      ASSERT_THAT(candidate.word, testing::MatchesRegex("[-a-z_]+"));
    }
  }
}

}  // namespace
}  // namespace dsec::cli::completion
