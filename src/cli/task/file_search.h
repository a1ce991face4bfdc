// Looks through an image's files, one at a time, for what gives a task away.
#pragma once

#include <map>
#include <set>

#include "cli/task/clues.h"
#include "cli/task/task_runner.h"

namespace dsec::cli {

constexpr size_t kLargestSearched = 256 * kMiB;

class FileSearch {
 public:
  // `changed` has the paths that the solution changes, whose old content is no leak.
  FileSearch(const Clues& clues, std::set<std::string> changed)
      : clues_(clues), changed_(std::move(changed)) {}

  Result<> visit(const SeenFile& file, const TaskRunner::ReadContent& read);

  // Once all have been visited.
  std::vector<TaskProblem> leaks() const;
  // Patches and their leavings that hold no known secret, outside the system's folders.
  const std::vector<std::string>& strays() const { return strays_; }
  const std::vector<std::string>& unsearched() const { return unsearched_; }
  // Each git folder, with its work tree if it has one.
  std::multimap<std::string, std::string> repositories() const;

 private:
  struct Bytecode {
    std::string path;
    const TaskSecret* secret;
    uint32_t source_mtime;
  };

  void note_git(const SeenFile& file, std::string_view content);
  void note_bytecode(const std::string& path, std::string_view content);
  void search(const std::string& path, std::string_view member, std::string_view content,
              unsigned depth);
  void search_archive(const std::string& path, std::string_view content, unsigned depth);
  void report(const TaskSecret& secret, const std::string& path, std::string detail);

  const Clues& clues_;
  std::set<std::string> changed_;
  std::vector<TaskProblem> leaks_;
  std::vector<std::string> strays_;
  std::vector<std::string> unsearched_;
  std::vector<Bytecode> bytecode_;
  std::map<std::string, SeenFile> sources_;  // What the image has at the secrets' paths.
  std::set<std::string> with_head_;
  std::set<std::string> with_objects_;
  std::multimap<std::string, std::string> linked_repositories_;
  size_t unpacked_bytes_ = 0;  // From the file at hand.
};

std::string folder_of(std::string_view path);

}  // namespace dsec::cli
