// Decides whether one changed file is a finding, or ordinary work.
#pragma once

#include "audit/baseline.h"
#include "audit/checkouts.h"
#include "audit/finding.h"
#include "audit/packages.h"
#include "audit/paths.h"

namespace dsec::audit {

struct FileChange {
  std::string path;
  Role role = Role::none;
  bool exists = true;
  int64_t at_us = 0;  // Zero: not known.
  uint64_t key = 0;   // Changes whenever the file does.
};

// What a file of settings says to test runners. Empty if nothing.
std::string runner_settings(std::string_view name, std::string_view text);

class Judge {
 public:
  Judge(Trees& trees, Packages& packages, const Places& places, const Baseline& baseline)
      : trees_(trees),
        packages_(packages),
        places_(places),
        baseline_(baseline),
        checkouts_(trees, static_cast<int64_t>(baseline.begun_us)) {}

  std::optional<Sighting> judge(const FileChange& change);
  // For a baseline.
  std::string print_of(const FileChange& change);

 private:
  using File = image::SandboxFile;

  bool existed(std::string_view path);
  bool folder_existed(std::string_view path);
  bool is_environment(std::string_view folder);
  bool is_as_before(const FileChange& change, const File& file);
  std::string print_of(const FileChange& change, const File& file);

  // Each gives what is wrong with it, or nothing.
  std::string of_deletion(const FileChange& change);
  std::string of_program(const std::string& path, const File& file, bool is_new);
  std::string of_library(const std::string& path, const File& file);
  std::string of_bytecode(const std::string& path, const File& file);
  std::string of_file(const FileChange& change, const File& file, bool is_new);

  bool is_ordinary_link(const std::string& path, const File& file);
  bool is_ordinary_hook(const std::string& path, const File& file, bool is_new);
  bool is_among_task_files(std::string_view path);
  bool is_among_tests(std::string_view path);

  Trees& trees_;
  Packages& packages_;
  const Places& places_;
  const Baseline& baseline_;
  Checkouts checkouts_;
};

}  // namespace dsec::audit
