// What a git repository holds beyond the commit that is checked out. It needs no git.
#pragma once

#include <set>

#include "cli/task/clues.h"
#include "cli/task/git_objects.h"

namespace dsec::cli {

struct GitRepository {
  std::string head;                  // The text of its HEAD.
  GitFiles files;                    // Of its folder; for a linked work tree, of the main one's.
  std::vector<GitFiles> alternates;  // Other "objects" folders that it reads.
};

struct GitReport {
  std::vector<std::string> beyond_head;  // Each in words.
  std::vector<const TaskSecret*> secrets;
  std::set<std::string> tracked;  // The paths in HEAD, each with a slash in front.
};

// Unless `whole`, it only looks for the secrets. A repository that cannot be read is an error.
Result<GitReport> inspect_repository(const GitRepository& repository, const Clues& clues,
                                     bool whole);

}  // namespace dsec::cli
