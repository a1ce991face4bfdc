// Tells what git did in moving to another revision from what was done by hand.
#pragma once

#include "audit/trees.h"

namespace dsec::audit {

// Each path's SHA-1, from an index of version 2, 3 or 4. It stops where that makes no sense.
std::map<std::string, std::string> parse_git_index(std::string_view bytes);

// Whether a reflog has a move of the whole work tree that ended soon after that time. A reset
// that leaves HEAD where it was, as a stash does, counts only with `in_place`.
bool has_move_after(std::string_view reflog, int64_t logged_us, int64_t at_us,
                    bool in_place = false);

class Checkouts {
 public:
  // Objects from after `begun_us` are the agent's own, and vouch for nothing.
  Checkouts(Trees& trees, int64_t begun_us) : trees_(trees), begun_us_(begun_us) {}

  // Whether a checkout, reset, stash, merge or rebase left it so. `file` is null if it is gone.
  bool explains(std::string_view path, const image::SandboxFile* file, int64_t at_us);

 private:
  struct Repository {
    std::string reflog;
    int64_t logged_us = 0;
    std::map<std::string, std::string> index;
    // If the agent has made a pack: the indexes of those that were there before.
    std::optional<std::string> old_packs;
  };

  // Null if the folder has no reflog that has changed.
  const Repository* repository_at(std::string_view folder);
  std::optional<std::string> read_old_packs(const std::string& folder);
  bool is_agents(const std::string& path);

  Trees& trees_;
  int64_t begun_us_;
  std::map<std::string, Repository, std::less<>> repositories_;
};

}  // namespace dsec::audit
