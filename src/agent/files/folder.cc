#include "agent/files/folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <map>
#include <ranges>

#include "agent/files/inside.h"
#include "agent/files/single_file.h"
#include "agent/files/tar.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

using Kind = TarEntry::Kind;

class Packer {
 public:
  Packer(ByteSink& sink, bool is_root) : sink_(sink), is_root_(is_root) {}

  // Recursion ends at PATH_MAX, which no reader could unpack beyond anyway.
  Result<> add_content(int folder, const std::string& prefix) {
    if (prefix.size() > PATH_MAX) {
      return fail(Code::too_large, quote(prefix), " is longer than ", PATH_MAX, " bytes");
    }
    DSEC_TRY(names, list_directory(folder));
    std::ranges::sort(names);
    for (const std::string& name : names) {
      const auto added = add(folder, name, prefix + name);
      if (!added && added.error().os_error != ENOENT) {
        return added;
      }
    }
    return {};
  }

 private:
  Result<> add(int folder, const std::string& name, const std::string& path) {
    struct stat status{};
    DSEC_SYS(fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), quote(path));
    TarEntry entry{.name = path,
                   .mode = status.st_mode & 07777,
                   .uid = status.st_uid,
                   .gid = status.st_gid,
                   .mtime = static_cast<uint64_t>(std::max<time_t>(status.st_mtime, 0))};
    if (S_ISDIR(status.st_mode)) {
      DSEC_TRY(inner, open_at(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
      entry.kind = Kind::folder;
      entry.name += '/';
      DSEC_CHECK(sink_.write(tar_header(entry)));
      const bool is_kernels = is_root_ && (path == "proc" || path == "sys" || path == "dev");
      return is_kernels ? ok() : add_content(inner.get(), entry.name);
    }
    if (S_ISREG(status.st_mode)) {
      return add_file(folder, name, std::move(entry), status);
    }
    if (S_ISLNK(status.st_mode)) {
      entry.link.resize(PATH_MAX);
      const ssize_t size = readlinkat(folder, name.c_str(), entry.link.data(), PATH_MAX);
      DSEC_SYS(size, quote(path));
      entry.link.resize(static_cast<size_t>(size));
      entry.kind = Kind::symlink;
      return sink_.write(tar_header(entry));
    }
    entry.kind = Kind::fifo;
    return S_ISFIFO(status.st_mode) ? sink_.write(tar_header(entry)) : ok();
  }

  Result<> add_file(int folder, const std::string& name, TarEntry entry,
                    const struct stat& status) {
    DSEC_TRY(file, open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    if (status.st_nlink > 1) {
      const auto [first, is_new] = linked_.try_emplace({status.st_dev, status.st_ino}, entry.name);
      if (!is_new) {
        entry.kind = Kind::hard_link;
        entry.link = first->second;
        return sink_.write(tar_header(entry));
      }
    }
    entry.size = static_cast<uint64_t>(status.st_size);
    DSEC_CHECK(sink_.write(tar_header(entry)));
    DSEC_TRY(copied, copy_from(file.get(), sink_, entry.size, entry.name));
    if (copied < entry.size) {
      return fail(Code::transfer_interrupted, quote(entry.name), " shrank while it was read");
    }
    return sink_.write(tar_padding(entry.size));
  }

  ByteSink& sink_;
  bool is_root_;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
};

struct Place {
  Fd parent;
  std::string name;
};

// Walks to an entry's folder, making it as needed, through no link and no "..".
Result<Place> find_place(int root, const std::string& path) {
  DSEC_TRY(start, open_at(root, ".", O_PATH));
  Place place{std::move(start), "."};
  for (const std::string_view part : split(path, '/')) {
    if (part == "..") {
      return fail(Code::invalid_request, "tar entry ", quote(path), " leaves the folder");
    }
    if (part.empty() || part == ".") {
      continue;
    }
    if (place.name != ".") {
      if (mkdirat(place.parent.get(), place.name.c_str(), 0755) < 0 && errno != EEXIST) {
        return fail_errno("make the folder of ", quote(path));
      }
      auto inner = open_at(place.parent.get(), place.name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
      if (!inner) {
        return fail(Code::invalid_request, "tar entry ", quote(path), " lies under ",
                    quote(place.name), ", which is a link or a file");
      }
      place.parent = std::move(*inner);
    }
    place.name = part;
  }
  return place;
}

void set_time(const Place& place, const TarEntry& entry) {
  const timespec times[2] = {{0, UTIME_OMIT}, {static_cast<time_t>(entry.mtime), 0}};
  utimensat(place.parent.get(), place.name.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

Result<> make_entry(int root, const TarEntry& entry, TarReader& content) {
  DSEC_TRY(place, find_place(root, entry.name));
  const int parent = place.parent.get();
  const char* name = place.name.c_str();
  const std::string what = cat("unpack ", quote(entry.name));
  unlinkat(parent, name, 0);
  switch (entry.kind) {
    case Kind::folder:
      return mkdirat(parent, name, 0755) == 0 || errno == EEXIST ? ok() : fail_errno(what);
    case Kind::file: {
      DSEC_TRY(file,
               own_fd(openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), what));
      DSEC_CHECK(copy_into(file.get(), content, entry.name));
      DSEC_SYS(fchmod(file.get(), entry.mode), what);
      break;
    }
    case Kind::hard_link: {
      DSEC_TRY(first, find_place(root, entry.link));
      DSEC_SYS(linkat(first.parent.get(), first.name.c_str(), parent, name, 0), what);
      break;
    }
    case Kind::symlink:
      DSEC_SYS(symlinkat(entry.link.c_str(), parent, name), what);
      break;
    case Kind::fifo:
      DSEC_SYS(mknodat(parent, name, S_IFIFO | entry.mode, 0), what);
      break;
  }
  set_time(place, entry);
  return {};
}

}  // namespace

Result<> pack_folder(const std::string& path, ByteSink& sink) {
  DSEC_TRY(folder, open_inside(path, O_RDONLY | O_DIRECTORY));
  DSEC_CHECK(Packer(sink, path == "/").add_content(folder.get(), ""));
  return sink.write(tar_end());
}

Result<> unpack_folder(ByteSource& source, const std::string& path) {
  TarReader reader(source);
  DSEC_TRY(entry, reader.next());  // First, so that a body that is no tar changes nothing.
  DSEC_CHECK(make_directories(AT_FDCWD, path, 0755));
  DSEC_TRY(root, open_inside(path, O_PATH | O_DIRECTORY));
  std::vector<TarEntry> folders;
  while (entry) {
    DSEC_CHECK(make_entry(root.get(), *entry, reader));
    if (entry->kind == Kind::folder) {
      folders.push_back(*entry);
    }
    DSEC_TRY(following, reader.next());
    entry = std::move(following);
  }
  // Last, and inner ones first, since a folder's mode may forbid filling it. The target itself
  // keeps its mode: unpacking into /tmp must not close it to others.
  for (const TarEntry& folder : folders | std::views::reverse) {
    DSEC_TRY(place, find_place(root.get(), folder.name));
    if (place.name != ".") {
      set_time(place, folder);
      std::ignore = fchmodat(place.parent.get(), place.name.c_str(), folder.mode, 0);
    }
  }
  // Tar pads its end, and the server is still sending that.
  char ignored[4096];
  for (size_t count = 1; count > 0;) {
    DSEC_TRY(read, source.read(ignored));
    count = read;
  }
  return {};
}

}  // namespace dsec::agent
