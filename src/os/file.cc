#include "os/file.h"

#include <dirent.h>
#include <sys/stat.h>

#include <cstdio>

#include "base/scope_exit.h"

namespace dsec {

Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode) {
  return own_fd(openat(directory, path.c_str(), flags | O_CLOEXEC, mode), "open ", path);
}

Result<Fd> open_directory(int directory, const std::string& path) {
  return open_at(directory, path, O_RDONLY | O_DIRECTORY);
}

Result<Fd> ensure_directory(int directory, const std::string& path, mode_t mode) {
  if (mkdirat(directory, path.c_str(), mode) < 0 && errno != EEXIST) {
    return fail_errno("make folder ", path);
  }
  return open_directory(directory, path);
}

Result<> make_directories(int directory, const std::string& path, mode_t mode) {
  size_t end = 0;
  while (end != std::string::npos) {
    end = path.find('/', end + 1);
    const std::string prefix = path.substr(0, end);
    if (mkdirat(directory, prefix.c_str(), mode) < 0 && errno != EEXIST) {
      return fail_errno("make folder ", prefix);
    }
  }
  return {};
}

Result<std::vector<std::string>> list_directory(int directory) {
  DSEC_SYS(lseek(directory, 0, SEEK_SET), "rewind a folder");
  std::vector<std::string> names;
  alignas(dirent64) char buffer[8192];
  while (true) {
    const ssize_t size = getdents64(directory, buffer, sizeof buffer);
    DSEC_SYS(size, "list a folder");
    if (size == 0) {
      return names;
    }
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") {
        names.emplace_back(name);
      }
      offset += entry->d_reclen;
    }
  }
}

Result<Pipe> make_pipe() {
  int ends[2];
  DSEC_SYS(pipe2(ends, O_CLOEXEC), "make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<> set_nonblocking(int fd) {
  DSEC_SYS(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "set O_NONBLOCK");
  return {};
}

Result<size_t> read_up_to(int fd, char* buffer, size_t size) {
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer + filled, size - filled));
    DSEC_SYS(count, "read");
    if (count == 0) {
      break;
    }
    filled += static_cast<size_t>(count);
  }
  return filled;
}

Result<std::string> read_all(int fd, size_t limit) {
  std::string bytes;
  char buffer[4096];
  while (true) {
    DSEC_TRY(count, read_up_to(fd, buffer, sizeof buffer));
    bytes.append(buffer, count);
    if (bytes.size() > limit) {
      return fail(Code::too_large, "longer than the limit of ", limit, " bytes");
    }
    if (count < sizeof buffer) {
      return bytes;
    }
  }
}

Result<std::string> read_file(int directory, const std::string& path, size_t limit) {
  DSEC_TRY(file, open_at(directory, path, O_RDONLY));
  auto bytes = read_all(file.get(), limit);
  if (!bytes) {
    return fail_within(bytes.error(), path);
  }
  return bytes;
}

Result<> write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    DSEC_SYS(count, "write");
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

Result<> write_setting(int directory, const std::string& path, std::string_view value) {
  DSEC_TRY(file, open_at(directory, path, O_WRONLY));
  DSEC_SYS(write(file.get(), value.data(), value.size()), "write ", quote(value), " to ", path);
  return {};
}

Result<> replace_file(int directory, const std::string& path, std::string_view bytes, mode_t mode) {
  const std::string draft = cat(path, ".", gettid(), ".new");
  unlinkat(directory, draft.c_str(), 0);
  DSEC_TRY(file, open_at(directory, draft, O_WRONLY | O_CREAT | O_EXCL, mode));
  ScopeExit remove_draft([&] { unlinkat(directory, draft.c_str(), 0); });
  if (auto written = write_all(file.get(), bytes); !written) {
    return fail_within(written.error(), path);
  }
  DSEC_SYS(fchmod(file.get(), mode), "set the mode of ", path);
  DSEC_SYS(fsync(file.get()), "sync ", path);
  DSEC_SYS(renameat(directory, draft.c_str(), directory, path.c_str()), "replace ", path);
  remove_draft.cancel();
  return {};
}

}  // namespace dsec
