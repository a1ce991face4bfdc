// Reaches the files of a folder store as they are now, whatever the kernel has cached of them.
#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

#include "os/fd.h"

namespace dsec::store {

// Makes the kernel ask the file system about `name` again, and changes nothing.
void refresh_name(int folder, const std::string& name);

enum class IfMissing : uint8_t { fail, create };

// A missing `folder` is not_found, but a missing `root` is not: its mount may have gone.
Result<Fd> open_folder(const std::string& root, const std::string& folder, IfMissing if_missing);

// Opens for reading what `key` names now: a file, or a folder.
Result<Fd> open_current(const std::string& root, const std::string& key);

// Gives a new file or folder the group's and the world's rights of the folder that it is in.
Result<> inherit_access(int folder, int created, mode_t rights);

Result<> sync_folder(int folder);

struct FolderEntry {
  std::string name;
  bool is_folder = false;
};

// The files and folders whose names start with `stem` and could be part of a key.
Result<std::vector<FolderEntry>> read_folder(int folder, std::string_view stem);

// Fills `buffer` unless the file ends first.
Result<size_t> read_at(int file, uint64_t offset, std::span<char> buffer);

}  // namespace dsec::store
