#include "image/folder_reader.h"

#include <algorithm>

#include "image/attributes.h"
#include "os/file.h"

namespace dsec::image {

FolderReader::FolderReader(Fd root, Meter& meter) : meter_(meter) {
  levels_.push_back({std::move(root), "", {"."}});
}

Result<std::optional<Entry>> FolderReader::next() {
  DSEC_CHECK(meter_.advance(0));
  while (!levels_.empty() && levels_.back().names.empty()) {
    levels_.pop_back();
  }
  if (levels_.empty()) {
    return std::nullopt;
  }
  Level& level = levels_.back();
  const std::string name = std::move(level.names.back());
  level.names.pop_back();
  const std::string path = level.prefix + name;
  auto entry = visit(level.folder.get(), name, path);
  if (!entry) {
    if (entry.error().os_error == ENOENT || entry.error().os_error == EACCES) {
      entry.error().code = Code::invalid_request;
    }
    return fail_within(entry.error(), quote(path));
  }
  return std::move(*entry);
}

Result<Entry> FolderReader::visit(int folder, const std::string& name, const std::string& path) {
  // The folder's owner may swap a name for a link or a device at any time, so hold the inode.
  DSEC_TRY(handle, open_at(folder, name, O_PATH | O_NOFOLLOW));
  struct stat status{};
  DSEC_SYS(fstat(handle.get(), &status), "stat");
  device_ = device_.value_or(status.st_dev);

  Entry entry{.path = path};
  if (!S_ISDIR(status.st_mode) && status.st_nlink > 1) {
    const auto [first, is_new] = linked_.try_emplace({status.st_dev, status.st_ino}, path);
    if (!is_new) {
      entry.hard_link = first->second;
      return entry;
    }
  }
  entry.inode = {status.st_mode, sandbox_id(status.st_uid), sandbox_id(status.st_gid),
                 status.st_mtim};
  if (S_ISLNK(status.st_mode)) {
    DSEC_TRY(target, read_link_target(handle.get()));
    entry.inode.target = std::move(target);
  }
  const bool enter = S_ISDIR(status.st_mode) && status.st_dev == device_;
  if (!enter && !S_ISREG(status.st_mode)) {
    return entry;
  }

  DSEC_TRY(file, open_at(AT_FDCWD, cat("/proc/self/fd/", handle.get()), O_RDONLY));
  DSEC_TRY(xattrs, read_xattrs(file.get()));
  entry.inode.xattrs = std::move(xattrs);
  if (enter) {
    DSEC_TRY(names, list_directory(file.get()));
    std::ranges::sort(names, std::greater{});
    levels_.push_back({std::move(file), path == "." ? "" : path + "/", std::move(names)});
  } else {
    entry.inode.size = static_cast<uint64_t>(status.st_size);
    content_.emplace(std::move(file), entry.inode.size, meter_);
  }
  return entry;
}

Result<Piece> FolderReader::read() { return content_->read(); }

}  // namespace dsec::image
