#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "cli/tar.h"
#include "cli/tar_writer.h"
#include "image/folder_reader.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kPiece = 256 * kKiB;

class Packer {
 public:
  Packer(const ByteSink& sink, const SkipSink& skipped) : tar_(sink), skipped_(skipped) {}

  Result<> pack(int folder) {
    DSEC_CHECK(tar_.open(TarWriter::Format::gnu));
    DSEC_CHECK(add_content(folder, ""));
    return tar_.close();
  }

 private:
  Result<> add_header(const std::string& path, const struct stat& status, const char* link) {
    image::Entry entry{.path = path};
    entry.inode.mode = status.st_mode;
    entry.inode.mtime = {status.st_mtime, 0};
    entry.inode.size = S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : 0;
    entry.inode.target = link;
    return tar_.add_header(entry);
  }

  Result<> add_bytes(const Fd& file, const std::string& path, size_t left) {
    while (left > 0) {
      DSEC_TRY(count, read_up_to(file.get(), buffer_.data(), std::min(left, buffer_.size())));
      if (count == 0) {
        return fail(Code::invalid_request, quote(path), " shrank while it was being copied");
      }
      DSEC_CHECK(tar_.add_bytes({buffer_.data(), count}));
      left -= count;
    }
    return {};
  }

  Result<> add(int folder, const std::string& name, const std::string& path) {
    struct stat status{};
    DSEC_SYS(fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "look at ", quote(path));
    if (S_ISLNK(status.st_mode)) {
      std::string target(PATH_MAX, '\0');
      DSEC_SYS(readlinkat(folder, name.c_str(), target.data(), target.size()), "read ",
               quote(path));
      return add_header(path, status, target.c_str());
    }
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
      skipped_(path);
      return {};
    }
    DSEC_TRY(opened, own_fd(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC),
                            "open ", quote(path)));
    DSEC_CHECK(add_header(path, status, ""));
    if (S_ISDIR(status.st_mode)) {
      return add_content(opened.get(), path + '/');
    }
    return add_bytes(opened, path, static_cast<size_t>(status.st_size));
  }

  Result<> add_content(int folder, const std::string& prefix) {
    DSEC_TRY(names, list_directory(folder));
    std::ranges::sort(names);
    for (const std::string& name : names) {
      DSEC_CHECK(add(folder, name, prefix + name));
    }
    return {};
  }

  TarWriter tar_;
  const SkipSink& skipped_;
  std::vector<char> buffer_ = std::vector<char>(kPiece);
};

Result<> add_file_content(image::FileContent& content, uint64_t size, TarWriter& tar) {
  static const std::string zeros(kPiece, '\0');
  uint64_t written = 0;
  while (written < size) {
    DSEC_TRY(piece, content.read());
    const uint64_t hole_end = piece.bytes.empty() ? size : piece.offset;
    while (written < hole_end) {
      const std::string_view hole = std::string_view(zeros).substr(0, hole_end - written);
      DSEC_CHECK(tar.add_bytes(hole));
      written += hole.size();
    }
    DSEC_CHECK(tar.add_bytes(piece.bytes));
    written += piece.bytes.size();
  }
  return {};
}

}  // namespace

Result<> pack_root(Fd folder, const ByteSink& sink) {
  // The reader is the server's own, so the result equals that of an import by path.
  image::Meter unwatched([](const auto& /*progress*/) {}, {});
  image::FolderReader entries(std::move(folder), unwatched);
  TarWriter tar(sink);
  DSEC_CHECK(tar.open(TarWriter::Format::pax));
  while (true) {
    DSEC_TRY(entry, entries.next());
    if (!entry) {
      return tar.close();
    }
    // A tar has no form for a socket, and an import would drop it.
    if (!S_ISSOCK(entry->inode.mode)) {
      DSEC_CHECK(tar.add_header(*entry));
      DSEC_CHECK(add_file_content(entries, entry->inode.size, tar));
    }
  }
}

Result<> pack_folder(int folder, const ByteSink& sink, const SkipSink& skipped) {
  return Packer(sink, skipped).pack(folder);
}

}  // namespace dsec::cli
