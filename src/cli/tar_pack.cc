#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "cli/tar.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kPiece = 256 * kKiB;

class Packer {
 public:
  Packer(const ByteSink& sink, const SkipSink& skipped) : sink_(sink), skipped_(skipped) {}
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;
  ~Packer() {
    // Freeing an open archive writes its end, which would make a part look whole.
    sent_ = fail(Code::internal, "abandoned");
    archive_write_free(archive_);
  }

  Result<> pack(int folder) {
    // GNU's format takes names of any length as plain bytes, whatever the locale.
    DSEC_CHECK(check(archive_write_set_format_gnutar(archive_)));
    DSEC_CHECK(check(archive_write_set_bytes_per_block(archive_, kPiece)));
    DSEC_CHECK(check(archive_write_set_bytes_in_last_block(archive_, 1)));
    DSEC_CHECK(check(archive_write_open(archive_, this, nullptr, send, nullptr)));
    DSEC_CHECK(add_content(folder, ""));
    return check(archive_write_close(archive_));
  }

 private:
  // Never reports a failure, after which libarchive would leak its buffer; check() does.
  static la_ssize_t send(archive*, void* self, const void* bytes, size_t size) {
    auto& packer = *static_cast<Packer*>(self);
    if (packer.sent_) {
      packer.sent_ = packer.sink_({static_cast<const char*>(bytes), size});
    }
    return static_cast<la_ssize_t>(size);
  }

  Result<> check(la_ssize_t status) {
    if (sent_ && status < ARCHIVE_WARN) {
      const char* reason = archive_error_string(archive_);
      return fail(Code::internal, "pack a folder: ", reason != nullptr ? reason : "unknown error");
    }
    return sent_;
  }

  Result<> add_header(const std::string& path, const struct stat& status, const char* link) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_copy_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), status.st_mode);
    archive_entry_set_mtime(entry.get(), status.st_mtime, 0);
    archive_entry_set_size(entry.get(), S_ISREG(status.st_mode) ? status.st_size : 0);
    archive_entry_copy_symlink(entry.get(), link);
    return check(archive_write_header(archive_, entry.get()));
  }

  Result<> add_bytes(const Fd& file, const std::string& path, size_t left) {
    while (left > 0) {
      DSEC_TRY(count, read_up_to(file.get(), buffer_.data(), std::min(left, buffer_.size())));
      if (count == 0) {
        return fail(Code::invalid_request, quote(path), " shrank while it was being copied");
      }
      DSEC_CHECK(check(archive_write_data(archive_, buffer_.data(), count)));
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
    DSEC_CHECK(add_header(path, status, nullptr));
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

  const ByteSink& sink_;
  const SkipSink& skipped_;
  archive* archive_ = archive_write_new();
  std::vector<char> buffer_ = std::vector<char>(kPiece);
  Result<> sent_;
};

}  // namespace

Result<> pack_folder(int folder, const ByteSink& sink, const SkipSink& skipped) {
  return Packer(sink, skipped).pack(folder);
}

}  // namespace dsec::cli
