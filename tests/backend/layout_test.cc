#include <gmock/gmock.h>

#include "backend/container/allotments.h"
#include "backend/container/cgroup_layout.h"
#include "backend/container/root_builder.h"

namespace dsec::container {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kUnified =
    "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n";
constexpr std::string_view kHybrid =
    "1 2 0:3 / /c/cpuset rw - cgroup cgroup rw,cpuset\n"
    "1 2 0:4 / /c/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "1 2 0:5 /pod /c/memory rw - cgroup cgroup rw,memory\n"
    "1 2 0:6 / /c/unified rw - cgroup2 cgroup2 rw\n";

TEST(CgroupLayout, OnPureV2SandboxesGoUnderTheRoot) {
  const auto found = find_hierarchies(kUnified, "0::/user.slice/a.scope\n").value();
  ASSERT_EQ(found.size(), 1);
  EXPECT_TRUE(found[0].memory && found[0].cpu && found[0].pids);
  EXPECT_EQ(default_parent(found[0]), "");
}

TEST(CgroupLayout, EachControllerIsUsedWhereItIsMounted) {
  const auto found =
      find_hierarchies(kHybrid, "3:cpuset:/x\n2:cpu,cpuacct:/a:b\n1:memory:/pod/c\n0::/\n").value();
  ASSERT_EQ(found.size(), 3);
  EXPECT_TRUE(found[0].pids && !found[0].cpu && !found[0].memory);
  EXPECT_EQ(found[1].mount_point, "/c/cpu,cpuacct");
  EXPECT_EQ(default_parent(found[1]), "/a:b");
  EXPECT_EQ(default_parent(found[2]), "/c");
}

TEST(CgroupLayout, SandboxesStayOutOfASystemdService) {
  EXPECT_EQ(default_parent({.own_cgroup = "/system.slice/dsec.service", .memory = true}), "");
}

TEST(CgroupLayout, AMissingV2TreeIsExplained) {
  const auto found = find_hierarchies("1 2 0:5 / /c/memory rw - cgroup cgroup rw,memory\n", "");
  EXPECT_THAT(found.error().message, HasSubstr("mount -t cgroup2"));
}

TEST(Allotments, CpusAreSpreadByLoad) {
  Allotments allotments(4, {0, 2, 5});
  EXPECT_THAT(allotments.take_cpus(1.5), ElementsAre(0, 2));
  EXPECT_THAT(allotments.take_cpus(0.1), ElementsAre(5));
  allotments.give_back(0, {2});
  EXPECT_THAT(allotments.take_cpus(1), ElementsAre(2));
  EXPECT_THAT(allotments.take_cpus(64), ElementsAre(0, 2, 5));
}

TEST(Allotments, ASandboxStaysWithinANumaNodeThatHoldsIt) {
  Allotments allotments(4, parse_cpu_list("0-5\n"),
                        {parse_cpu_list("0,2,4"), parse_cpu_list("1,3,5-6")});
  EXPECT_THAT(allotments.take_cpus(2), ElementsAre(0, 2));
  EXPECT_THAT(allotments.take_cpus(2), ElementsAre(1, 3));
  EXPECT_THAT(allotments.take_cpus(2), ElementsAre(0, 4));
  EXPECT_EQ(allotments.take_cpus(4).size(), 4U);
  EXPECT_EQ(allotments.take_node(1.25).size(), 3U);
  EXPECT_THAT(allotments.take_node(4), ElementsAre());
  EXPECT_THAT(parse_cpu_list("\n"), ElementsAre());
}

TEST(Allotments, ThreadsRunInParallelOnlyOnCpusThatTheyMayUse) {
  EXPECT_EQ(count_parallel({{0, 1, 2, 3}, {0}, {0}, {0}}), 2U);
  EXPECT_EQ(count_parallel({{0, 1}, {0, 1}, {0, 1}}), 2U);
}

TEST(Allotments, NoTwoContainersHoldOneIdRange) {
  Allotments allotments(3, {0});
  allotments.claim(1, {});
  EXPECT_EQ(allotments.take_slot().value(), 0);
  EXPECT_EQ(allotments.take_slot().value(), 2);
  EXPECT_FALSE(allotments.take_slot());
  allotments.give_back(1, {});
  EXPECT_EQ(allotments.take_slot().value(), 1);
}

TEST(Layers, ARepeatedLayerKeepsItsHighestPlace) {
  const std::vector<std::string> layers = {"a", "b", "a", "c"};
  EXPECT_THAT(distinct_from_top(layers), ElementsAre("c", "a", "b"));
}

}  // namespace
}  // namespace dsec::container
