// Decides what turns the base and its hidden layers into a verifier's root.
#pragma once

#include "node/verify/request.h"
#include "node/verify/trees.h"

namespace dsec::verify {

// A change at one path, and those under it.
struct Planned {
  enum class Action : uint8_t {
    pass,  // A folder: left as it is, or made if it is missing.
    take,  // What `inode` describes. A folder that is there keeps its content.
    remove,
    hidden,  // A file that holds `text`.
  };

  Action action = Action::pass;
  image::Inode inode;
  Origin origin;
  std::string_view text;
  bool holds_hidden = false;
  std::map<std::string, Planned, std::less<>> children;

  bool is_folder() const { return action != Action::remove && S_ISDIR(inode.mode); }

  // Null if there is none.
  const Planned* find(std::string_view name) const {
    const auto found = children.find(name);
    return found == children.end() ? nullptr : &found->second;
  }
};

struct Plan {
  Planned root;
  std::vector<std::string> dropped;  // Sorted, and no more than kMostDropped.
  bool dropped_truncated = false;
};

struct Circumstances {
  std::string workdir;
  int64_t base_taken_at_ms = 0;  // Zero unless the base is a snapshot.
  bool base_is_own = false;      // It is a snapshot of this very sandbox.
};

// The plan refers to the request's texts.
Result<Plan> make_plan(Trees& trees, const VerifyRequest& request,
                       const Circumstances& circumstances);

}  // namespace dsec::verify
