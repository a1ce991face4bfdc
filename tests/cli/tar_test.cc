#include "cli/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include "scratch.h"

namespace dsec::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

struct Entry {
  std::string name;
  mode_t mode = S_IFREG | 0644;
  std::string content;  // Or a symbolic link's target.
  std::string hard_link;
};

std::string make_tar(const std::vector<Entry>& entries) {
  std::string bytes(kMiB, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_gnutar(writer);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  for (const Entry& entry : entries) {
    archive_entry* header = archive_entry_new();
    archive_entry_set_pathname(header, entry.name.c_str());
    archive_entry_set_mode(header, entry.mode);
    archive_entry_set_size(header, std::ssize(entry.content));
    archive_entry_set_symlink(header, S_ISLNK(entry.mode) ? entry.content.c_str() : nullptr);
    archive_entry_set_hardlink(header, entry.hard_link.empty() ? nullptr : entry.hard_link.c_str());
    EXPECT_EQ(archive_write_header(writer, header), ARCHIVE_OK);
    archive_write_data(writer, entry.content.data(), entry.content.size());
    archive_entry_free(header);
  }
  archive_write_free(writer);
  bytes.resize(used);
  return bytes;
}

class Tar : public testing::Test {
 protected:
  Tar() { scratch.write("outside/secret", "untouched"); }

  void TearDown() override {
    umask(usual_umask);
    EXPECT_EQ(scratch.read("outside/secret"), "untouched");
    EXPECT_EQ(status_of("outside/secret").st_nlink, 1);
    EXPECT_THAT(list_directory(scratch.folder("outside").get()).value(), ElementsAre("secret"));
  }

  Result<> unpack(std::string_view bytes, const Result<std::string_view>& ending = "") {
    const ByteSource source = [&]() -> Result<std::string_view> {
      const std::string_view piece = bytes.substr(0, 1000);
      bytes.remove_prefix(piece.size());
      return piece.empty() ? ending : piece;
    };
    return unpack_folder(source, scratch.folder("target").get(), note_skipped);
  }

  std::string pack(const std::string& name) {
    std::string bytes;
    const ByteSink sink = [&](std::string_view piece) {
      bytes += piece;
      return ok();
    };
    EXPECT_TRUE(pack_folder(scratch.folder(name).get(), sink, note_skipped));
    return bytes;
  }

  struct stat status_of(const std::string& name) const {
    struct stat status{};
    EXPECT_EQ(lstat(scratch.path(name).c_str(), &status), 0) << name;
    return status;
  }

  Scratch scratch;
  mode_t usual_umask = umask(022);
  std::vector<std::string> skipped;
  SkipSink note_skipped = [this](const std::string& name) { skipped.push_back(name); };
};

TEST_F(Tar, AFolderSurvivesPackingAndUnpacking) {
  const std::string odd_name = cat("deep/", std::string(200, 'n'), "/caf\xc3\xa9 \xff\n");
  const std::string large = std::string(600 * kKiB, 'x') + "end";
  scratch.write("source/" + odd_name, large, 0750);
  scratch.folder("source/empty");
  fs::create_symlink("../outside", scratch.path("source/link"));
  mkfifo(scratch.path("source/pipe").c_str(), 0600);
  const timespec long_ago[] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
  utimensat(AT_FDCWD, scratch.path("source/deep").c_str(), long_ago, 0);

  ASSERT_TRUE(unpack(pack("source")));
  EXPECT_TRUE(scratch.read("target/" + odd_name) == large);
  EXPECT_EQ(status_of("target/" + odd_name).st_mode, S_IFREG | 0750);
  EXPECT_EQ(status_of("target/empty").st_mode, S_IFDIR | 0755);
  EXPECT_EQ(status_of("target/deep").st_mtime, 1000);
  EXPECT_EQ(fs::read_symlink(scratch.path("target/link")), "../outside");
  EXPECT_THAT(skipped, ElementsAre("pipe"));
}

TEST_F(Tar, AnEmptyFolderIsAnArchiveToo) { EXPECT_TRUE(unpack(pack("source"))); }

TEST_F(Tar, PackingStopsAtTheSinksError) {
  scratch.write("source/file", std::string(kMiB, 'x'));
  int calls = 0;
  const ByteSink sink = [&](std::string_view) -> Result<> {
    ++calls;
    return fail(Code::too_large, "full");
  };
  EXPECT_EQ(pack_folder(scratch.folder("source").get(), sink, note_skipped).error().message,
            "full");
  EXPECT_EQ(calls, 1);
}

TEST_F(Tar, NoEntryLandsOutside) {
  const Entry link{"link", S_IFLNK | 0777, scratch.path("outside")};
  const std::vector<Entry> archives[] = {
      {{"../outside/new"}},
      {{"a/../../outside/new"}},
      {{scratch.path("outside/new")}},
      {link, {"link/new"}},
      {link, {"link/new", S_IFDIR | 0755}},
      {link, {.name = "hard", .hard_link = "link/secret"}},
      {{.name = "hard", .hard_link = "../outside/secret"}},
      {{.name = "hard", .hard_link = scratch.path("outside/secret")}},
      {{"folder", S_IFDIR | 0}, {"folder", S_IFLNK | 0777, "../outside"}},
  };
  for (const auto& entries : archives) {
    EXPECT_FALSE(unpack(make_tar(entries))) << entries.back().name;
  }
}

TEST_F(Tar, ALinkInTheWayIsReplacedAndNotWrittenThrough) {
  scratch.folder("target");
  fs::create_symlink("../outside/secret", scratch.path("target/soft"));
  fs::create_hard_link(scratch.path("outside/secret"), scratch.path("target/hard"));
  ASSERT_TRUE(
      unpack(make_tar({{.name = "soft", .content = "1"}, {.name = "hard", .content = "2"}})));
  EXPECT_EQ(scratch.read("target/soft") + scratch.read("target/hard"), "12");
}

TEST_F(Tar, DropsPrivilegedBitsAndDevicesButKeepsHardLinks) {
  ASSERT_TRUE(unpack(make_tar({{"./", S_IFDIR | 0},
                               {"program", S_IFREG | 07777},
                               {"folder", S_IFDIR | 07777},
                               {"disk", S_IFBLK | 0666},
                               {.name = "again", .hard_link = "program"}})));
  EXPECT_EQ(status_of("target").st_mode, S_IFDIR | 0755);
  EXPECT_EQ(status_of("target/program").st_mode, S_IFREG | 0755);
  EXPECT_EQ(status_of("target/folder").st_mode, S_IFDIR | 0755);
  EXPECT_EQ(status_of("target/again").st_ino, status_of("target/program").st_ino);
  EXPECT_THAT(skipped, ElementsAre("disk"));
  EXPECT_FALSE(fs::exists(scratch.path("target/disk")));
}

TEST_F(Tar, ADamagedArchiveOrACutTransferIsAnError) {
  const std::string whole = make_tar({{.name = "file", .content = std::string(5000, 'x')}});
  EXPECT_FALSE(unpack(whole.substr(0, 2000)));
  EXPECT_FALSE(unpack(std::string(2000, 'x')));
  EXPECT_FALSE(unpack(whole, fail(Code::internal, "cut")));
}

}  // namespace
}  // namespace dsec::cli
