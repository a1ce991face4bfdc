#include "node/steps.h"

#include <gmock/gmock.h>

#include "node/expiry.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Task<Result<>> stay_awake(SandboxPtr) { co_return ok(); }

class StepsTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(path.data()), nullptr);
    store = StateStore::open(path).value();
    journal = Journal::open(*store, {.max_sandbox_bytes = kMiB}, "").value();
    sandbox->record = {.id = "a", .state = State::running};
    ASSERT_TRUE(journal->enrol({sandbox}));
  }

  void TearDown() override { EXPECT_TRUE(remove_tree(AT_FDCWD, path)); }

  Task<Result<Answer>> act(Result<Answer> answer) {
    ++actions;
    co_return answer;
  }

  Task<> attempt(StepRequest& request, const Steps::Action& action, Result<StepResult>& result) {
    Steps steps(*store, *journal, stay_awake);
    result = co_await steps.perform(sandbox, request, action);
  }

  Result<StepResult> perform(StepRequest request, const Result<Answer>& answer) {
    Result<StepResult> result;
    const Steps::Action action = [&](Steps::Attempt) { return act(answer); };
    run_loop(attempt(request, action, result));
    return result;
  }

  void restart() {
    sandbox = std::make_shared<Sandbox>(sandbox->record);
    ASSERT_TRUE(journal->recover(*sandbox));
  }

  std::string path = "/var/tmp/dsec-steps-XXXXXX";
  std::unique_ptr<StateStore> store;
  std::unique_ptr<Journal> journal;
  SandboxPtr sandbox = std::make_shared<Sandbox>();
  int actions = 0;
};

Failure failure(Code code, Executed executed) { return Failure(Error{code, "", executed}); }

TEST_F(StepsTest, AStepWhoseFateIsUnknownNeverRunsAgain) {
  const StepRequest request{.step = {"s"}, .rejoinable = false};
  EXPECT_FALSE(perform(request, failure(Code::internal, Executed::unknown)));
  EXPECT_EQ(perform(request, Answer()).error().code, Code::step_interrupted);
  EXPECT_EQ(actions, 1);
}

TEST_F(StepsTest, AFaultAfterTheWorkRanIsReplayedAndNotRetried) {
  EXPECT_FALSE(perform({{"s"}}, failure(Code::node_exhausted, Executed::yes)));
  EXPECT_EQ(perform({{"s"}}, Answer()).error().code, Code::node_exhausted);
  EXPECT_EQ(actions, 1);
}

TEST_F(StepsTest, TheCallersOwnErrorUsesUpItsStepOnlyInARollout) {
  for (const bool in_rollout : {false, true}) {
    const StepRequest request{{.name = cat(in_rollout ? 1 : 0), .in_rollout = in_rollout}};
    EXPECT_FALSE(perform(request, failure(Code::not_found, Executed::no)));
    EXPECT_EQ(perform(request, Answer()).has_value(), !in_rollout);
  }
}

TEST_F(StepsTest, AnIntentThatACrashKeptOutOfTheIndexIsFoundAgain) {
  const StepRequest request{.step = {"s"}, .rejoinable = false};
  EXPECT_FALSE(perform(request, failure(Code::internal, Executed::unknown)));
  ASSERT_TRUE(store->database().run_script("DELETE FROM steps"));
  restart();
  EXPECT_EQ(perform(request, Answer()).error().code, Code::step_interrupted);
}

TEST_F(StepsTest, ALogThatHasLostWholeStepsTakesNoMore) {
  const uint64_t before = sandbox->history.tail.length;
  EXPECT_TRUE(perform({{"s"}}, Answer()));
  ASSERT_EQ(truncate((path + "/logs/1").c_str(), static_cast<off_t>(before)), 0);
  restart();
  EXPECT_EQ(perform({{"s"}}, Answer()).error().code, Code::log_damaged);
  EXPECT_EQ(perform({{"new"}}, Answer()).error().code, Code::log_damaged);
  EXPECT_EQ(actions, 1);
}

TEST_F(StepsTest, AtTheBoundNewStepsAreRefusedAndOldOnesKept) {
  EXPECT_TRUE(perform({{"old"}}, Answer{std::string(kMiB, 'x')}));
  restart();
  EXPECT_EQ(perform({{"new"}}, Answer()).error().code, Code::too_large);
  EXPECT_EQ(perform({{"old"}}, Answer())->bytes.size(), kMiB);
}

TEST_F(StepsTest, AreForgottenOnlyOnceTheirSandboxHasStoppedAndTheRoomIsNeeded) {
  const auto crowded = [&] { return Journal::open(*store, {.max_bytes = 0}, "").value(); };
  EXPECT_TRUE(perform({{"s"}}, Answer()));
  EXPECT_EQ(crowded()->forget_some().value(), 0);
  ASSERT_TRUE(journal->stop(*sandbox, StopReason::deleted));
  EXPECT_EQ(journal->forget_some().value(), 0);
  EXPECT_EQ(crowded()->forget_some().value(), 1);
  EXPECT_FALSE(journal->locate(sandbox->record.serial, "s").value());
  EXPECT_NE(access((path + "/logs/1").c_str(), F_OK), 0);
}

TEST_F(StepsTest, ADatabaseFromALaterVersionIsLeftAlone) {
  store.reset();
  ASSERT_TRUE(Database::open(path + "/state.db").value()->run_script("PRAGMA user_version = 99"));
  EXPECT_THAT(StateStore::open(path).error().message, HasSubstr("upgrade dsec"));
}

TEST(Divergence, ShowsLongRequestsWhereTheyDiffer) {
  const std::string common(100'000, 'x');
  const Error error = diverged("s", common + "left" + common, common + "right").value();
  EXPECT_THAT(error.message, AllOf(HasSubstr("xleftx"), HasSubstr("xright")));
  EXPECT_LT(error.message.size(), 3000);
}

TEST(Expiry, APausedSandboxGoesByItsOwnTtlAlone) {
  Sandbox sandbox{
      {.state = State::paused, .description = {.idle_ttl_ms = 1, .paused_ttl_ms = 1000}}};
  EXPECT_EQ(overdue(sandbox, after(1h), 999), StopReason::none);
  EXPECT_EQ(overdue(sandbox, after(1h), 1001), StopReason::paused_ttl);
  sandbox.record.state = State::running;
  EXPECT_EQ(overdue(sandbox, after(1h), 0), StopReason::idle_ttl);
}

}  // namespace
}  // namespace dsec
