#include "node/steps.h"

#include <gmock/gmock.h>

#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

class StepsTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(path.data()), nullptr);
    store = StateStore::open(path).value();
    sandbox->record = {.id = "a", .state = State::running};
    sandbox->record.serial = store->insert(sandbox->record).value();
  }

  void TearDown() override { EXPECT_TRUE(remove_tree(AT_FDCWD, path)); }

  Task<Result<Answer>> act(Result<Answer> answer) {
    ++actions;
    co_return answer;
  }

  Task<> attempt(const StepRequest& request, const Steps::Action& action,
                 Result<StepResult>& result) {
    Steps steps(*store);
    result = co_await steps.perform(sandbox, request, action);
  }

  Result<StepResult> perform(const StepRequest& request, const Result<Answer>& answer) {
    Result<StepResult> result;
    const Steps::Action action = [&](Steps::Attempt) { return act(answer); };
    run_loop(attempt(request, action, result));
    return result;
  }

  std::string path = "/var/tmp/dsec-steps-XXXXXX";
  std::unique_ptr<StateStore> store;
  SandboxPtr sandbox = std::make_shared<Sandbox>();
  int actions = 0;
};

Failure failure(Code code, Executed executed) { return Failure(Error{code, "", executed}); }

TEST_F(StepsTest, AStepWhoseFateIsUnknownNeverRunsAgain) {
  EXPECT_FALSE(perform({"s"}, failure(Code::internal, Executed::unknown)));
  EXPECT_EQ(perform({"s"}, Answer()).error().code, Code::step_interrupted);
  EXPECT_EQ(actions, 1);
}

TEST_F(StepsTest, AFaultAfterTheWorkRanIsReplayedAndNotRetried) {
  EXPECT_FALSE(perform({"s", "", true}, failure(Code::node_exhausted, Executed::yes)));
  EXPECT_EQ(perform({"s", "", true}, Answer()).error().code, Code::node_exhausted);
  EXPECT_EQ(actions, 1);
}

TEST_F(StepsTest, AtTheBoundNewStepsAreRefusedAndOldOnesKept) {
  EXPECT_TRUE(perform({"old"}, Answer{"kept", kHistoryLimit}));
  EXPECT_EQ(perform({"new"}, Answer()).error().code, Code::too_large);
  EXPECT_EQ(perform({"old"}, Answer())->bytes, "kept");
  EXPECT_GE(store->running()->at(0).history.stored_bytes, kHistoryLimit);
}

TEST_F(StepsTest, AreForgottenOnlyOnceTheirSandboxHasLongBeenStopped) {
  const int64_t serial = sandbox->record.serial;
  EXPECT_TRUE(perform({"s"}, Answer()));
  EXPECT_EQ(store->forget_stopped_before(INT64_MAX).value(), 0);
  ASSERT_TRUE(store->mark_stopped(serial, StopReason::deleted));
  EXPECT_EQ(store->forget_stopped_before(unix_millis() - 60'000).value(), 0);
  EXPECT_EQ(store->forget_stopped_before(INT64_MAX).value(), 1);
  EXPECT_FALSE(store->find_step(serial, "s").value());
}

TEST_F(StepsTest, ADatabaseFromALaterVersionIsLeftAlone) {
  store.reset();
  ASSERT_TRUE(Database::open(path + "/state.db").value()->run_script("PRAGMA user_version = 2"));
  EXPECT_THAT(StateStore::open(path).error().message, testing::HasSubstr("upgrade dsec"));
}

}  // namespace
}  // namespace dsec
