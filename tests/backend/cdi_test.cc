#include "backend/fncall/cdi.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace dsec::fncall {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// GPU 0 is whole. GPU 1 is cut into two slices.
const std::string kSpec = R"(---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  deviceNodes:
  - path: /dev/nvidiactl
  - {path: /dev/nvidia-uvm, major: 235}
  mounts:
  - {hostPath: /driver/libcuda.so.5, containerPath: /lib/libcuda.so.5, options: [ro, bind]}
  - {hostPath: tmpfs, containerPath: /proc/driver/params, type: tmpfs}
  hooks:
  - args: [nvidia-cdi-hook, create-symlinks, --link, "libcuda.so.1::/lib/libcuda.so"]
  - args: [nvidia-ctk, hook, update-ldcache, --folder, /lib, --folder=/lib/vdpau]
  - args: [nvidia-ctk, hook, other, --folder, /no]
devices:
- name: "0"
  containerEdits: {deviceNodes: [{path: /dev/nvidia0}, {path: /dev/dri/card0}]}
- name: GPU-aaaa
  containerEdits: {deviceNodes: [{path: /dev/dri/card0}, {path: /dev/nvidia0}]}
- name: "1"
  containerEdits: {deviceNodes: [{path: /dev/nvidia1}, {path: /dev/dri/card1}]}
- name: 1:0
  containerEdits: {deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidia-caps/nvidia-cap12}]}
- name: 1:1
  containerEdits: {deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidia-caps/nvidia-cap21}]}
- name: all
  containerEdits: {deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia1}]}
)";

std::vector<std::string> names_of(const std::vector<Gpu>& gpus) {
  std::vector<std::string> names;
  names.reserve(gpus.size());
  for (const Gpu& gpu : gpus) {
    names.push_back(gpu.names.front());
  }
  return names;
}

std::string spec_with(std::string_view devices, std::string_view kind = "a.b/gpu") {
  return cat(R"({"cdiVersion": "0.6.0", "kind": ")", kind, R"(", "devices": [)", devices, "]}");
}

std::string device(std::string_view name, std::string_view path) {
  return cat(R"({"name": ")", name, R"(", "containerEdits": {"deviceNodes": [{"path": ")", path,
             R"("}]}})");
}

TEST(Cdi, ADeviceHasItsOwnEditsAndItsSpecs) {
  const Gpu gpu = parse_cdi_spec(kSpec).value().front();
  EXPECT_THAT(gpu.env, ElementsAre("NVIDIA_VISIBLE_DEVICES=void"));
  ASSERT_EQ(gpu.nodes.size(), 4);
  EXPECT_EQ(gpu.nodes[1].major, 235);
  EXPECT_THAT(gpu.own_nodes, ElementsAre("/dev/dri/card0", "/dev/nvidia0"));
  ASSERT_EQ(gpu.mounts.size(), 1);
  EXPECT_EQ(gpu.mounts[0].host_path, "/driver/libcuda.so.5");
  ASSERT_EQ(gpu.links.size(), 1);
  EXPECT_EQ(gpu.links[0].path + " " + gpu.links[0].target, "/lib/libcuda.so libcuda.so.1");
  EXPECT_THAT(gpu.library_folders, ElementsAre("/lib", "/lib/vdpau"));
}

TEST(Cdi, AllAliasesAndTheParentsOfSlicesAreNotHandedOut) {
  const auto gpus = distinct_gpus(parse_cdi_spec(kSpec).value());
  EXPECT_THAT(names_of(gpus),
              ElementsAre("nvidia.com/gpu=0", "nvidia.com/gpu=1:0", "nvidia.com/gpu=1:1"));
  EXPECT_TRUE(gpus[0].answers_to("GPU-aaaa") && gpus[0].answers_to("nvidia.com/gpu=0"));
  EXPECT_FALSE(gpus[1].answers_to("1"));
}

TEST(Cdi, AllCountsWhereThereIsNothingElse) {
  const auto listed = parse_cdi_spec(spec_with(device("all", "/dev/dxg"))).value();
  EXPECT_THAT(names_of(distinct_gpus(listed)), ElementsAre("a.b/gpu=all"));
}

TEST(Cdi, OfTwoWithOneNameTheLaterCounts) {
  const auto text = spec_with(device("0", "/dev/old") + "," + device("0", "/dev/new"));
  const auto gpus = distinct_gpus(parse_cdi_spec(text).value());
  ASSERT_EQ(gpus.size(), 1);
  EXPECT_THAT(gpus[0].own_nodes, ElementsAre("/dev/new"));
}

TEST(Cdi, OtherClassesOfDeviceAreNoGpus) {
  EXPECT_THAT(parse_cdi_spec(spec_with(device("0", "/dev/x"), "a.b/net")).value(), IsEmpty());
}

TEST(Cdi, AFaultIsNamed) {
  const auto complaint = [](const std::string& text) {
    return parse_cdi_spec(text).error().message;
  };
  EXPECT_THAT(complaint(""), HasSubstr("cdiVersion"));
  EXPECT_THAT(complaint("a: ["), HasSubstr("not JSON or YAML"));
  EXPECT_THAT(complaint(std::string(100'000, '[')), HasSubstr("not JSON or YAML"));
  EXPECT_THAT(complaint(spec_with("{}")), HasSubstr("name"));
  EXPECT_THAT(complaint(spec_with(device("0", "/etc/x"))), HasSubstr("under /dev"));
  EXPECT_THAT(complaint(spec_with(device("0", "/dev/../x"))), HasSubstr("absolute path"));
}

RC_GTEST_PROP(Cdi, EachNodeGoesToExactlyOneGpu, ()) {
  const auto numbers = *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 8));
  std::string devices;
  for (size_t index = 0; index < numbers.size(); ++index) {
    devices += cat(index == 0 ? "" : ",", device(cat(index), cat("/dev/g", numbers[index])));
  }
  const auto gpus = distinct_gpus(parse_cdi_spec(spec_with(devices)).value());
  RC_ASSERT(gpus.size() == std::set<int>(numbers.begin(), numbers.end()).size());
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto named = [&](const Gpu& gpu) { return gpu.answers_to(cat(index)); };
    RC_ASSERT(std::ranges::count_if(gpus, named) == 1);
    RC_ASSERT(std::ranges::find_if(gpus, named)->nodes[0].path == cat("/dev/g", numbers[index]));
  }
}

RC_GTEST_PROP(Cdi, ADamagedSpecIsRefusedOrStaysUnderDev, ()) {
  std::string text = kSpec;
  for (int edits = *rc::gen::inRange(1, 5); edits > 0; --edits) {
    const size_t at = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, text.size()));
    text.replace(at, *rc::gen::inRange(0, 4), 1,
                 *rc::gen::elementOf(std::string("[]{}:,-&*\n ./")));
  }
  const auto gpus = parse_cdi_spec(text);
  RC_ASSERT(gpus.has_value() || gpus.error().code == Code::invalid_request);
  for (const Gpu& gpu : distinct_gpus(gpus.value_or(std::vector<Gpu>()))) {
    for (const Gpu::Node& node : gpu.nodes) {
      RC_ASSERT(node.path.starts_with("/dev/") && node.path.find("/../") == std::string::npos);
    }
  }
}

}  // namespace
}  // namespace dsec::fncall
