// Which files the package managers account for, by the records that they have left.
#pragma once

#include <unordered_map>

#include "audit/trees.h"

namespace dsec::audit {

struct Claim {
  std::string path;
  Hash hash = Hash::md5;
  std::string digest;  // Empty: it is only listed.
};

// What makes no sense is skipped.
std::vector<Claim> claims_in_record(std::string_view text, std::string_view site_folder);
std::vector<Claim> claims_in_md5sums(std::string_view text);
std::vector<Claim> claims_in_dpkg_status(std::string_view text);

class Packages {
 public:
  enum class Word : uint8_t { unclaimed, intact, altered };

  explicit Packages(Trees& trees) : trees_(trees) {}

  // For each path in the upper folder, before any question. Gives whether it keeps the path.
  bool notice(std::string_view path, const struct stat& status);

  // With `hastily`, a file that is older than its record passes unread.
  Word word_on(const std::string& path, const image::SandboxFile& file, bool hastily);
  bool has_dpkg_run_since(int64_t at_us);
  bool has_any_run_since(int64_t at_us);
  bool is_installing();
  // Whether some were left unread.
  bool has_too_many_records() const { return has_too_many_; }

 private:
  struct Dated {
    Claim claim;
    int64_t at_us = 0;
  };

  void load();
  void load_dpkg();
  std::string read_record(const std::string& path);
  void add(std::vector<Claim> claims, int64_t at_us);
  bool is_of_npm_or_conda(std::string_view path, int64_t at_us);

  Trees& trees_;
  std::vector<std::string> records_;
  std::map<std::string, int64_t, std::less<>> conda_runs_;  // By the environment's folder.
  int64_t last_run_us_ = 0;                                 // Of pip or conda.
  bool pip_runs_ = false;
  bool loaded_ = false;
  bool has_too_many_ = false;
  uint64_t bytes_left_ = 128 * kMiB;
  uint64_t text_left_ = 128 * kMiB;
  std::unordered_multimap<std::string, Dated> claims_;
};

}  // namespace dsec::audit
