#include <gmock/gmock.h>

#include "node/admission.h"
#include "node/disk_guard.h"
#include "node/store_watch.h"

namespace dsec {
namespace {

using testing::HasSubstr;

const AdmissionPolicy kPolicy{.max_sandboxes = 2, .disk_reserve_bytes = kGiB};

bool is_void(Ending ending, Duration late, Duration longest, Duration waited = {}) {
  const auto count = [](Duration time) { return static_cast<uint64_t>(time / 1ns); };
  return !store_blame(ending, {"", count(late), count(longest), count(waited)}).empty();
}

TEST(StoreBlame, AFailedReadVoidsEvenASuccess) {
  EXPECT_THAT(store_blame({}, {"the layer is corrupt"}), HasSubstr("corrupt"));
}

TEST(StoreBlame, AnOrdinaryFailureStandsUnlessTheStoreStalled) {
  EXPECT_FALSE(is_void({false, 1, 10s}, 9s, 100ms, 9s));
  EXPECT_TRUE(is_void({false, 1, 10s}, 2s, 2s));
  EXPECT_FALSE(is_void({false, 0, 60s}, 59s, 59s, 59s));
}

TEST(StoreBlame, ATimeoutStandsUnlessTheStoreWasLateOrTookMostOfTheTime) {
  EXPECT_FALSE(is_void({true, 137, 600s}, 30s, 10ms, 200s));
  EXPECT_TRUE(is_void({true, 137, 600s}, 61s, 10ms));
  EXPECT_TRUE(is_void({false, 124, 5s}, 1s, 10ms));
  EXPECT_TRUE(is_void({true, 137, 1s}, 0s, 0s, 600ms));
  EXPECT_FALSE(is_void({false, 124, 1s}, 0s, 0s, 1s));
}

TEST(Compose, AnImageAmongLayersAddsOnlyWhatTheStackLacks) {
  const auto of = [](std::vector<Layer> layers, bool loose) {
    return std::make_shared<const Image>(Image{.name = "n", .layers = layers, .loose = loose});
  };
  const auto stack = compose({of({{"base"}}, false), of({{"tools"}}, true),
                              of({{"base"}, {"change"}}, false), of({{"base"}}, true)});
  std::string seen;
  for (const auto& [layer, loose_name] : stack.value()) {
    seen += cat(layer.digest, ':', loose_name, ' ');
  }
  EXPECT_EQ(seen, "base: tools:n change: base:n ");
  EXPECT_EQ(compose({of(std::vector<Layer>(128), false), of({{"one"}}, true)}).error().code,
            Code::too_large);
}

TEST(Admission, NamesWhatIsShort) {
  EXPECT_EQ(shortage(kGiB, {1, kGiB, {2 * kGiB, kGiB}, kGiB}, kPolicy), "");
  EXPECT_THAT(shortage(0, {2, 0, {kGiB, kGiB}, kGiB}, kPolicy), HasSubstr("max_sandboxes"));
  EXPECT_THAT(shortage(1, {1, kGiB, {kGiB, kGiB}, kGiB}, kPolicy), HasSubstr("reserved"));
  EXPECT_THAT(shortage(0, {1, 0, {kGiB, kMiB}, kGiB}, kPolicy), HasSubstr("memory are free"));
  EXPECT_THAT(shortage(0, {1, 0, {kGiB, kGiB}, kMiB}, kPolicy), HasSubstr("disk"));
}

TEST(Admission, WithNoRequestGoesByMeasuredUse) {
  EXPECT_EQ(shortage(0, {1, kGiB, {kGiB, kGiB}, kGiB}, kPolicy), "");
}

TEST(DiskGuard, BlocksFirstAndKillsOnlyWhatGrowsPastTheBlock) {
  EXPECT_EQ(judge_disk(kGiB, kGiB, {.blocked = true}, true), DiskAction::allow);
  EXPECT_EQ(judge_disk(kGiB + 1, kGiB, {}, true), DiskAction::block_writes);
  EXPECT_EQ(judge_disk(3 * kGiB, kGiB, {}, false), DiskAction::block_writes);
  const DiskUse blocked{.bytes = 3 * kGiB, .blocked = true};
  EXPECT_EQ(judge_disk(3 * kGiB, kGiB, blocked, false), DiskAction::block_writes);
  EXPECT_EQ(judge_disk(3 * kGiB + 1, kGiB, blocked, false), DiskAction::kill_processes);
}

TEST(DiskGuard, StopsASandboxThatGoesOnOrThatFillsTheNode) {
  const DiskUse killed{.bytes = 3 * kGiB, .killed_at_bytes = 3 * kGiB, .blocked = true};
  EXPECT_EQ(judge_disk(5 * kGiB, kGiB, killed, false), DiskAction::stop_sandbox);
  EXPECT_EQ(judge_disk(3 * kGiB, kGiB, {}, true), DiskAction::stop_sandbox);
}

TEST(Faults, OnlyWhatTheCallerOrTheSandboxDidIsTheCallers) {
  const auto is_platform_fault = [](StopReason reason) {
    const Sandbox sandbox{{.state = state_after(reason), .stop_reason = reason}};
    return traits(sandbox.gone().code).platform_fault;
  };
  for (const auto reason : {StopReason::deleted, StopReason::idle_ttl, StopReason::disk_limit}) {
    EXPECT_FALSE(is_platform_fault(reason));
  }
  for (const auto reason :
       {StopReason::shutdown, StopReason::crashed, StopReason::node_lost, StopReason::evicted}) {
    EXPECT_TRUE(is_platform_fault(reason));
  }
}

}  // namespace
}  // namespace dsec
