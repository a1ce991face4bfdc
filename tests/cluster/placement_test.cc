#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "cluster/key_table.h"
#include "cluster/placer.h"
#include "node/key_index.h"

namespace dsec::cluster {
namespace {

constexpr Deadline kNow = Deadline() + 24h;

std::vector<Member> members(NodeId count) {
  std::vector<Member> all;
  all.reserve(count);
  for (NodeId id = 0; id < count; ++id) {
    all.push_back({.id = id,
                   .profile = {.max_sandboxes = 100, .capacity_bytes = kGiB},
                   .has_lease = true,
                   .since = 1});
  }
  return all;
}

Placer placer_of(std::vector<Member> all) {
  Placer placer(1);
  placer.set_roster(std::make_shared<Roster>(std::move(all), 1));
  return placer;
}

TEST(Roster, ALossMovesOnlyThatNodesBuckets) {
  std::vector<Member> all = members(8);
  const Roster before(all, 1);
  all[3].is_lost = true;
  const Roster later(all, 2);
  size_t moved = 0;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    const bool has_moved = before.home_of(bucket) != later.home_of(bucket);
    EXPECT_EQ(has_moved, before.home_of(bucket) == 3);
    moved += has_moved ? 1 : 0;
  }
  EXPECT_NEAR(moved, 512, 100);
}

TEST(KeyTable, ABucketIsVoidIfAnotherHomeCameAndWent) {
  std::vector<Member> all = members(2);
  const NodeId other = Roster(all, 1).home_of(0).value_or(0);
  const NodeId self = 1 - other;
  all[other].is_lost = true;
  KeyTable table;
  table.collect(std::vector<uint64_t>{0}, {}, self, Roster(all, 1), kNow);
  EXPECT_EQ(table.ballot_of(0, self, Roster(all, 2)), 1);
  all[other].since = 3;
  EXPECT_EQ(table.ballot_of(0, self, Roster(all, 3)), std::nullopt);
}

TEST(KeyTable, ItKeepsAKeyInFlightAndForgetsWhatNoNodeHas) {
  const Roster roster(members(1), 1);
  const std::vector<uint64_t> buckets{0};
  KeyTable table;
  table.collect(buckets, {}, 0, roster, kNow);
  table.note(4, {0, false, kNow});
  table.collect(buckets, {}, 0, roster, kNow + 1min);
  EXPECT_EQ(table.size(), 1);
  table.collect(buckets, {}, 0, roster, kNow + 1h);
  EXPECT_EQ(table.size(), 0);
}

TEST(Placer, PlacementsInFlightSpreadABurst) {
  Placer placer = placer_of(members(3));
  std::map<NodeId, int> counts;
  for (int count = 0; count < 300; ++count) {
    const NodeId id = placer.choose({}, kNow).value_or(9);
    placer.began(id, {}, kNow);
    ++counts[id];
  }
  EXPECT_EQ(counts, (std::map<NodeId, int>{{0, 100}, {1, 100}, {2, 100}}));
  EXPECT_EQ(placer.choose({}, kNow), std::nullopt);
}

TEST(Placer, AnOverflowNodeWaitsForFourFifths) {
  std::vector<Member> all = members(2);
  all[1].profile.overflow = true;
  Placer placer = placer_of(all);
  placer.report(0, {.sandboxes = 79}, kNow);
  EXPECT_EQ(placer.choose({}, kNow), 0);
  placer.report(0, {.sandboxes = 80}, kNow);
  EXPECT_EQ(placer.choose({}, kNow), 1);
}

TEST(Placer, WarmthOutweighsOnlyALittleLoad) {
  RecentImages recent;
  recent.note(77);
  Placer placer = placer_of(members(2));
  placer.report(0, {.sandboxes = 10}, kNow);
  placer.report(1, {.sandboxes = 12, .warm = recent.filter()}, kNow);
  EXPECT_EQ(placer.choose({.images = {77}}, kNow), 1);
  placer.report(1, {.sandboxes = 30, .warm = recent.filter()}, kNow);
  EXPECT_EQ(placer.choose({.images = {77}}, kNow), 0);
}

TEST(Placer, ANodeThatGivesNoReportIsTheLastChoice) {
  Placer placer = placer_of(members(2));
  placer.choose({}, kNow);
  EXPECT_EQ(placer.take_stale().size(), 2);
  placer.report(1, {.sandboxes = 90}, kNow);
  EXPECT_EQ(placer.choose({}, kNow + placer.report_patience()), 1);
}

TEST(Placer, AskingAgainDoesNotExcuseASilence) {
  Placer placer(1, 1s);
  placer.set_roster(std::make_shared<Roster>(members(2), 1));
  placer.choose({}, kNow);
  placer.report(1, {.sandboxes = 90}, kNow + 1s);
  EXPECT_EQ(placer.choose({}, kNow + 1s), 1);
}

RC_GTEST_PROP(Placer, ItFindsTheOneNodeThatFits, ()) {
  std::vector<Member> all = members(*rc::gen::inRange<NodeId>(1, 200));
  const auto fit = *rc::gen::inRange<NodeId>(0, all.size());
  for (Member& member : all) {
    const int flaw = member.id == fit ? 0 : *rc::gen::inRange(1, 6);
    member.profile.labels = {flaw == 1 ? "zone=b" : "zone=a"};
    member.profile.has_vms = flaw != 2;
    member.profile.gpus = flaw == 5 ? 0 : 1;
    member.profile.max_sandboxes = flaw == 3 ? 0 : 100;
    member.scheduling = flaw == 4 ? Scheduling::cordoned : Scheduling::open;
  }
  RC_ASSERT(placer_of(all).choose({.needs_vm = true, .needs_gpu = true, .labels = {"zone=a"}},
                                  kNow) == fit);
}

}  // namespace
}  // namespace dsec::cluster
