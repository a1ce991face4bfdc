#include "cli/config.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace dsec::cli {
namespace {

using testing::HasSubstr;

std::string complaint(std::string_view text) {
  const auto config = parse_config(text, "dsec.toml");
  return config ? "" : config.error().message;
}

TEST(Config, ReadsAFileSavedOnWindows) {
  const auto config = parse_config("\xef\xbb\xbf[admission]\r\ndisk_reserve_mb = 2_000\r\n", "");
  EXPECT_EQ(config.value().node.admission.disk_reserve_bytes, 2000 * kMiB);
}

TEST(Config, NamesTheLineTheKeyAndTheFix) {
  EXPECT_EQ(complaint("\n[container]\nwarm_pool = \"4\""),
            "dsec.toml, line 3: container.warm_pool must be a whole number from 0 to 256");
  EXPECT_THAT(complaint("[defaults]\ncpu_cores_limit = nan"), HasSubstr("must be a number"));
  EXPECT_THAT(complaint("[admision]"), HasSubstr("unknown key \"admision\""));
  EXPECT_THAT(complaint(std::string_view("\xff\xfen\0", 4)), HasSubstr("save it as UTF-8"));
}

RC_GTEST_PROP(Config, ADamagedFileIsInRangeOrRefused, ()) {
  std::string text = "node = \"a\"\ninsecure_registries = [\"b\"]\n[container]\nwarm_pool = 25\n";
  for (int edits = *rc::gen::inRange(1, 4); edits > 0; --edits) {
    text.replace(*rc::gen::inRange<size_t>(0, text.size()), *rc::gen::inRange(0, 2), 1,
                 *rc::gen::elementOf(std::string("[]{}\"'=.,#\n-9e")));
  }
  const auto config = parse_config(text, "dsec.toml");
  RC_ASSERT((config ? config->container.warm_pool <= 256
                    : config.error().message.starts_with("dsec.toml, line ")));
}

}  // namespace
}  // namespace dsec::cli
