// What a path is to the audit, by its name alone.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace dsec::audit {

enum class Role : uint8_t {
  none,
  program,
  library,
  bytecode,
  system_hook,  // It is loaded wherever the work is done.
  task_hook,    // It is loaded only if it lies among the task's files.
  test_config,  // A part of it is for the test runner.
  test,
  protect,
};

// Where a sandbox's commands look for things.
struct Places {
  Places(std::string workdir, const std::vector<std::string>& env);

  std::string workdir;
  std::vector<std::string> program_folders;
  std::vector<std::string> import_roots;
};

// Paths are absolute, with no slash at the end. So the root is empty.
std::string_view folder_of(std::string_view path);
std::string_view base_of(std::string_view path);
bool is_within(std::string_view path, std::string_view folder);
std::string resolved(std::string_view folder, std::string_view path);

// Of anything but a folder.
Role role_of(std::string_view path, const Places& places);

bool is_in_library(std::string_view path);
bool is_in_test_folder(std::string_view path, const Places& places);
bool is_test_folder_name(std::string_view name);
bool is_test_name(std::string_view name);
bool is_source_name(std::string_view name);
bool is_home(std::string_view folder);
// One in which a tool keeps its own files, such as ".git".
bool is_tool_folder_name(std::string_view name);
// Nothing under it has a role.
bool is_dull_folder(std::string_view path, const Places& places);

}  // namespace dsec::audit
