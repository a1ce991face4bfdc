#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "node/fncall/allocator.h"
#include "node/fncall/policy.h"

namespace dsec {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Grant = Allocator::Grant;

constexpr Wish kShared{false};
constexpr Wish kAlone{true};

TEST(Allocator, SharersSpreadOutAndStopAtTheBound) {
  Allocator allocator(2, 2);
  for (int count = 0; count < 5; ++count) {
    allocator.ask(kShared);
  }
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{1, 0}, Grant{2, 1}, Grant{3, 0}, Grant{4, 1}));
  allocator.release(1);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{5, 1}));
}

TEST(Allocator, SharersDoNotPassOneThatWaitsToBeAlone) {
  Allocator allocator(1, 4);
  allocator.ask(kShared);
  allocator.ask(kAlone);
  allocator.ask(kShared);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{1, 0}));
  allocator.release(0);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{2, 0}));
  allocator.release(0);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{3, 0}));
}

TEST(Allocator, AWaitForOneDeviceHoldsUpThatDeviceAlone) {
  Allocator allocator(2, 4);
  allocator.ask({false, 0});
  const uint64_t stuck = allocator.ask({true, 0});
  allocator.ask({false, 0});
  allocator.ask(kShared);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{1, 0}, Grant{4, 1}));
  EXPECT_THAT(allocator.decide(), IsEmpty());
  allocator.withdraw(stuck);
  EXPECT_THAT(allocator.decide(), ElementsAre(Grant{3, 0}));
}

RC_GTEST_PROP(Allocator, KeepsItsBoundsAndItsOrderAndServesEveryone, ()) {
  constexpr size_t kDevices = 3;
  constexpr unsigned kSharers = 2;
  Allocator allocator(kDevices, kSharers);
  std::map<uint64_t, Wish> waiting;
  std::vector<std::pair<size_t, bool>> held;
  for (int asks = *rc::gen::inRange(0, 60); asks > 0 || !held.empty();) {
    if (asks > 0 && (held.empty() || *rc::gen::arbitrary<bool>())) {
      --asks;
      const size_t device = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, 2 * kDevices));
      const Wish wish{*rc::gen::arbitrary<bool>(),
                      device < kDevices ? std::optional(device) : std::nullopt};
      waiting[allocator.ask(wish)] = wish;
    } else {
      std::swap(held[*rc::gen::inRange<size_t>(0, held.size())], held.back());
      allocator.release(held.back().first);
      held.pop_back();
    }
    for (const Grant& grant : allocator.decide()) {
      const Wish wish = waiting.extract(grant.ticket).mapped();
      RC_ASSERT(wish.device.value_or(grant.device) == grant.device);
      for (const auto& [ticket, other] : waiting) {
        RC_ASSERT(ticket > grant.ticket || other.device.value_or(grant.device) != grant.device);
      }
      RC_ASSERT(std::ranges::count(held, std::pair(grant.device, true)) == 0);
      const auto sharers = std::ranges::count(held, std::pair(grant.device, false));
      RC_ASSERT(sharers < (wish.exclusive ? 1 : kSharers));
      held.emplace_back(grant.device, wish.exclusive);
    }
  }
  RC_ASSERT(waiting.empty());
}

TEST(Languages, OnlyPlainPythonWithPlainVariablesRunsWarm) {
  const Languages languages = built_in_languages();
  Language python = *find_language(languages, "py").value();
  EXPECT_TRUE(can_run_warm(python, {"SEED=1", "PATHS=x"}));
  EXPECT_FALSE(can_run_warm(python, {"PYTHONPATH=lib"}));
  EXPECT_FALSE(can_run_warm(languages.at("bash"), {}));
  python.run = {"/opt/env/bin/python3.12", "main.py"};
  EXPECT_TRUE(can_run_warm(python, {}));
  python.run = {"python3", "-O", "main.py"};
  EXPECT_FALSE(can_run_warm(python, {}));
}

TEST(Languages, OneThatCouldNotRunIsRefused) {
  FnCallPolicy policy;
  EXPECT_TRUE(check_policy(policy));
  policy.languages["go"] = {.file = "main.go"};
  EXPECT_FALSE(check_policy(policy));
  policy.languages["go"] = {.file = "main.go", .compile = {"go"}, .run = {"./main"}};
  EXPECT_FALSE(check_policy(policy));
}

}  // namespace
}  // namespace dsec
