#include "agent/files/tar.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace dsec::agent {
namespace {

using Entries = std::vector<std::pair<TarEntry, std::string>>;

class Trickle final : public ByteSource {
 public:
  explicit Trickle(std::string_view bytes) : bytes_(bytes) {}

  Result<size_t> read(std::span<char> buffer) override {
    const size_t count = bytes_.copy(buffer.data(), std::min<size_t>(buffer.size(), 199));
    bytes_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view bytes_;
};

Result<Entries> read_archive(std::string_view bytes) {
  Trickle source(bytes);
  TarReader reader(source);
  Entries entries;
  while (true) {
    DSEC_TRY(entry, reader.next());
    if (!entry) {
      return entries;
    }
    std::string& content = entries.emplace_back(*entry, "").second;
    char buffer[256];
    for (size_t count = 1; count > 0;) {
      DSEC_TRY(read, reader.read(buffer));
      content.append(buffer, count = read);
    }
  }
}

std::string archive_of(const Entries& entries) {
  std::string bytes;
  for (const auto& [entry, content] : entries) {
    bytes += tar_header(entry) + content + tar_padding(content.size());
  }
  return bytes + tar_end();
}

Entries any_entries() {
  const auto name = rc::gen::scale(3.0, rc::gen::arbitrary<std::string>());
  Entries entries(*rc::gen::inRange(1, 4));
  for (auto& [entry, content] : entries) {
    const bool is_link = *rc::gen::arbitrary<bool>();
    content = is_link ? "" : *rc::gen::scale(8.0, rc::gen::arbitrary<std::string>());
    entry = {.name = *name + "x",
             .kind = is_link ? TarEntry::Kind::symlink : TarEntry::Kind::file,
             .mode = *rc::gen::inRange(0U, 07777U),
             .uid = *rc::gen::arbitrary<uint32_t>(),
             .size = content.size(),
             .mtime = *rc::gen::arbitrary<uint64_t>(),
             .link = is_link ? *name : ""};
  }
  return entries;
}

RC_GTEST_PROP(Tar, RoundTripsLongNamesAndLargeNumbers, ()) {
  const Entries entries = any_entries();
  RC_ASSERT_FALSE(!(read_archive(archive_of(entries)).value() == entries));
}

RC_GTEST_PROP(Tar, AnArchiveCutShortIsNeverTakenForWhole, ()) {
  const std::string bytes = archive_of(any_entries());
  const auto cut = read_archive(bytes.substr(0, *rc::gen::inRange<size_t>(0, bytes.size() - 512)));
  RC_ASSERT(!cut && cut.error().code == Code::invalid_request);
}

RC_GTEST_PROP(Tar, AnyPaxHeaderIsReadOrRefused, ()) {
  const auto records =
      *rc::gen::container<std::string>(rc::gen::elementOf(std::string("0159 =\npath")));
  const TarEntry pax{.kind = static_cast<TarEntry::Kind>('x'), .size = records.size()};
  const auto read = read_archive(archive_of({{pax, records}, {{.name = "a"}, ""}}));
  RC_ASSERT((read ? read->size() == 1 : read.error().code == Code::invalid_request));
}

TEST(Tar, APaxPathReplacesTheShortName) {
  const std::string records = "18 path=long/name\n";
  const TarEntry pax{.kind = static_cast<TarEntry::Kind>('x'), .size = records.size()};
  EXPECT_EQ(read_archive(archive_of({{pax, records}, {{.name = "a"}, ""}}))->at(0).first.name,
            "long/name");
}

}  // namespace
}  // namespace dsec::agent
