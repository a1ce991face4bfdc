// A temporary folder, and environment variables that are put back, for one test.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>

#include "os/file.h"

namespace dsec::cli {

class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "dsec-cli-XXXXXX";
    root_ = mkdtemp(pattern.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (const auto& [name, value] : saved_) {
      assign(name, value);
    }
    std::filesystem::remove_all(root_);
  }

  std::string path(const std::string& name) const { return root_ / name; }

  Fd folder(const std::string& name) const {
    std::filesystem::create_directories(path(name));
    return open_directory(AT_FDCWD, path(name)).value();
  }

  void write(const std::string& name, std::string_view bytes, mode_t mode = 0644) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    ASSERT_TRUE(replace_file(AT_FDCWD, path(name), bytes, mode));
  }

  std::string read(const std::string& name) const {
    return read_file(AT_FDCWD, path(name)).value_or("(unreadable)");
  }

  void set_variable(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    assign(name, value);
  }

 private:
  static void assign(const std::string& name, const std::optional<std::string>& value) {
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }

  std::filesystem::path root_;
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace dsec::cli
