// libarchive reads the entries, but they are written here, one path component at a time from the
// target's descriptor. Its own writer works by path from the current directory.
#include <archive_entry.h>
#include <sys/stat.h>

#include <ranges>

#include "cli/tar_reader.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

using Path = std::vector<std::string>;

Result<Path> split_path(std::string_view name) {
  Path path;
  for (const std::string_view part : split(name, '/')) {
    if (part == ".." || name.starts_with('/')) {
      return fail(Code::invalid_request, "the path ", quote(name), " leads outside the folder");
    }
    if (!part.empty() && part != ".") {
      path.emplace_back(part);
    }
  }
  return path;
}

mode_t current_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

class Unpacker {
 public:
  Unpacker(const ByteSource& source, int root, const SkipSink& skipped)
      : reader_(source), root_(root), skipped_(skipped) {}

  Result<> unpack() {
    DSEC_CHECK(reader_.read_entries([&](archive_entry* entry, const char* name) -> Result<> {
      if (auto placed = place(entry, name); !placed) {
        return fail_within(placed.error(), "unpack ", quote(name));
      }
      return {};
    }));
    return finish_folders();
  }

 private:
  struct NewFolder {
    Path path;
    mode_t mode;
    timespec modified;
  };

  // The folder that holds `path`, made if need be.
  Result<Fd> open_parent(const Path& path) {
    DSEC_TRY(folder, open_at(root_, ".", O_PATH));
    for (size_t index = 0; index + 1 < path.size(); ++index) {
      const char* name = path[index].c_str();
      constexpr int kFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
      int next = openat(folder.get(), name, kFlags);
      if (next < 0 && errno == ENOENT && mkdirat(folder.get(), name, 0777) == 0) {
        next = openat(folder.get(), name, kFlags);
      }
      DSEC_SYS(next, "enter ", quote(name), " without following a link");
      folder.reset(next);
    }
    return std::move(folder);
  }

  Result<> place(archive_entry* entry, const std::string& full_name) {
    DSEC_TRY(path, split_path(full_name));
    if (path.empty()) {
      return {};
    }
    const mode_t type = archive_entry_filetype(entry);
    const char* original = archive_entry_hardlink(entry);
    if (original == nullptr && type != AE_IFDIR && type != AE_IFREG && type != AE_IFLNK) {
      skipped_(full_name);
      return {};
    }
    DSEC_TRY(parent, open_parent(path));
    const char* name = path.back().c_str();
    const mode_t mode = archive_entry_perm(entry) & allowed_mode_;
    const timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = archive_entry_mtime(entry)}};

    // A folder stays, to be merged into.
    if (unlinkat(parent.get(), name, 0) < 0 && errno != ENOENT) {
      if (errno == EISDIR && type == AE_IFDIR) {
        return {};
      }
      return fail_errno("replace it");
    }
    if (original != nullptr) {
      return place_hard_link(parent, name, original);
    }
    if (type == AE_IFDIR) {
      DSEC_SYS(mkdirat(parent.get(), name, 0700), "make the folder");
      new_folders_.push_back({path, mode, times[1]});
      return {};
    }
    if (type == AE_IFLNK) {
      const char* target = archive_entry_symlink(entry);
      DSEC_SYS(symlinkat(target != nullptr ? target : "", parent.get(), name), "make the link");
    } else {
      DSEC_TRY(file, open_at(parent.get(), name, O_WRONLY | O_CREAT | O_EXCL, mode));
      DSEC_CHECK(fill(file, archive_entry_size(entry)));
    }
    DSEC_SYS(utimensat(parent.get(), name, times, AT_SYMLINK_NOFOLLOW), "set its time");
    return {};
  }

  Result<> place_hard_link(const Fd& parent, const char* name, std::string_view original) {
    DSEC_TRY(path, split_path(original));
    if (path.empty()) {
      return fail(Code::invalid_request, "it is a hard link to a folder");
    }
    DSEC_TRY(folder, open_parent(path));
    DSEC_SYS(linkat(folder.get(), path.back().c_str(), parent.get(), name, 0), "make the link");
    return {};
  }

  Result<> fill(const Fd& file, int64_t size) {
    DSEC_CHECK(reader_.read_content([&](int64_t offset, std::string_view bytes) -> Result<> {
      DSEC_SYS(lseek(file.get(), offset, SEEK_SET), "seek");
      return write_all(file.get(), bytes);
    }));
    // A sparse file may end in a hole.
    DSEC_SYS(ftruncate(file.get(), size), "set its length");
    return {};
  }

  // Last, and children first: a folder's mode may forbid writing, and writing changes its time.
  Result<> finish_folders() {
    for (const NewFolder& made : std::views::reverse(new_folders_)) {
      DSEC_TRY(parent, open_parent(made.path));
      DSEC_TRY(folder, open_at(parent.get(), made.path.back(), O_DIRECTORY | O_NOFOLLOW));
      const timespec times[] = {{.tv_nsec = UTIME_OMIT}, made.modified};
      DSEC_SYS(futimens(folder.get(), times), "set the time of ", quote(made.path.back()));
      DSEC_SYS(fchmod(folder.get(), made.mode), "set the mode of ", quote(made.path.back()));
    }
    return {};
  }

  TarReader reader_;
  const int root_;
  const SkipSink& skipped_;
  const mode_t allowed_mode_ = 0777 & ~current_umask();
  std::vector<NewFolder> new_folders_;
};

}  // namespace

Result<> unpack_folder(const ByteSource& source, int folder, const SkipSink& skipped) {
  return Unpacker(source, folder, skipped).unpack();
}

}  // namespace dsec::cli
