#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "agent/guest/modules.h"
#include "backend/vm/keys.h"
#include "backend/vm/sizing.h"
#include "image/disk_image.h"

namespace dsec::vm {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Keys, EveryPrintableCharacterHasAChordOfItsOwn) {
  std::set<Chord> seen;
  for (char letter = ' '; letter <= '~'; ++letter) {
    EXPECT_TRUE(seen.insert(chords_for_text({&letter, 1})->at(0)).second) << letter;
  }
  EXPECT_THAT(*chords_for_text("A?\n"),
              ElementsAre(Chord{"shift", "a"}, Chord{"shift", "slash"}, Chord{"ret"}));
  EXPECT_FALSE(chords_for_text("é"));
}

TEST(Keys, AChordIsNamesInAnyCase) {
  EXPECT_EQ(*parse_chord("Ctrl+Alt+F2"), (Chord{"ctrl", "alt", "f2"}));
  EXPECT_EQ(*parse_chord("ctrl+C"), (Chord{"ctrl", "c"}));
  EXPECT_THAT(parse_chord("ctrl+nope").error().message, HasSubstr("pageup"));
  EXPECT_FALSE(parse_chord(""));
}

RC_GTEST_PROP(Keys, NoNameThatPassesCouldEscapeItsQuotes, (const std::string& text)) {
  for (const std::string& key : parse_chord(text).value_or(Chord())) {
    RC_ASSERT(key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos);
  }
}

RC_GTEST_PROP(Sizing, AGuestHasRoomBesideItsLimit, ()) {
  const Limits limits{*rc::gen::inRange<uint64_t>(16, 1 << 20) * kMiB, 2.5};
  const uint64_t mapped = *rc::gen::inRange<uint64_t>(0, 100 * kGiB);
  const Hardware hardware = size_microvm(limits, mapped, 8);
  const uint64_t for_pages = (hardware.memory_bytes + hardware.pmem_bytes) / 64;
  RC_ASSERT(hardware.memory_bytes >= limits.memory_bytes + for_pages + 64 * kMiB - mapped / 1024);
  RC_ASSERT(hardware.memory_bytes % (2 * kMiB) == 0 && hardware.pmem_bytes >= mapped);
  RC_ASSERT(hardware.cpus == 3U && size_microvm(limits, 0, 2).cpus == 2U);
}

TEST(Modules, DependenciesComeFirstAndAliasesAreFollowed) {
  const agent::ModuleIndex index{
      "kernel/a-b.ko.xz: kernel/c.ko.xz kernel/d.ko.xz\nkernel/c.ko.xz: kernel/d.ko.xz\n"
      "kernel/d.ko.xz:\nkernel/soft.ko:\n",
      "alias fs-ab* a_b\nalias loop loop\n", "softdep c pre: soft post: a_b\n"};
  const auto all =
      ElementsAre("kernel/d.ko.xz", "kernel/soft.ko", "kernel/c.ko.xz", "kernel/a-b.ko.xz");
  EXPECT_THAT(agent::plan_modules(index, "a_b"), all);
  EXPECT_THAT(agent::plan_modules(index, "fs-abc"), all);
  EXPECT_THAT(agent::plan_modules(index, "loop"), ElementsAre());
}

std::string qcow2_head() {
  std::string head(512, '\0');
  head.replace(0, 4, "QFI\xfb");
  head[7] = 3;
  head[28] = 0x40;
  return head;
}

TEST(Disks, AreKnownByTheirContent) {
  EXPECT_EQ((*image::recognise_disk(qcow2_head(), 4096))->name(), "0.1073741824.qcow2");
  std::string raw = std::string(510, '\0') + "\x55\xaa";
  EXPECT_EQ((*image::recognise_disk(raw, 4096))->name(), "0.4096.raw");
  EXPECT_FALSE(*image::recognise_disk(raw.replace(257, 5, "ustar"), 4096));
  EXPECT_FALSE(*image::recognise_disk("short", 5));
}

RC_GTEST_PROP(Disks, NoneThatNamesAnotherFileIsTaken, ()) {
  std::string head = qcow2_head();
  for (int count = *rc::gen::inRange(0, 4); count > 0; --count) {
    head[*rc::gen::inRange(8, 104)] = *rc::gen::arbitrary<char>();
  }
  const bool names_another = head.substr(8, 8) != std::string(8, '\0') || (head[79] & 4) != 0;
  RC_ASSERT(!names_another || !image::recognise_disk(head, 4096));
}

}  // namespace
}  // namespace dsec::vm
