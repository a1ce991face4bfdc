// Blocking reads and writes of files, named relative to a directory descriptor (or AT_FDCWD).
#pragma once

#include <fcntl.h>

#include <string>
#include <vector>

#include "base/units.h"
#include "os/fd.h"

namespace dsec {

struct Pipe {
  Fd reader;
  Fd writer;
};

// O_CLOEXEC is always added.
Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode = 0);
Result<Fd> open_directory(int directory, const std::string& path);

// Makes the directory unless it exists, and opens it.
Result<Fd> ensure_directory(int directory, const std::string& path, mode_t mode);

// As `mkdir -p`.
Result<> make_directories(int directory, const std::string& path, mode_t mode);

// The names in a directory, without "." and "..".
Result<std::vector<std::string>> list_directory(int directory);

Result<Pipe> make_pipe();
Result<> set_nonblocking(int fd);

// Reads to the end; more than `limit` bytes is too_large.
Result<std::string> read_all(int fd, size_t limit);
Result<std::string> read_file(int directory, const std::string& path, size_t limit = 16 * kMiB);

// Fills `buffer` unless the input ends first. Gives the number of bytes read.
Result<size_t> read_up_to(int fd, char* buffer, size_t size);

Result<> write_all(int fd, std::string_view bytes);

// Writes to a file that exists, such as a kernel setting.
Result<> write_setting(int directory, const std::string& path, std::string_view value);

// Replaces a file so that a crash leaves the old content or the new, whole.
Result<> replace_file(int directory, const std::string& path, std::string_view bytes, mode_t mode);

}  // namespace dsec
