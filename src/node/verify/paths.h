// Where a path leads in a verifier's root, and what a request says of each path.
#pragma once

#include "image/glob_set.h"
#include "node/verify/plan.h"

namespace dsec::verify {

// Where a path ends, as the kernel would follow it. Past a name that is missing it goes by the
// text, since the tests may yet make that folder.
struct Destination {
  std::string path;  // Has no link in it. The root's is empty.
  StackPlace top;
  uint32_t mode = 0;               // Zero if nothing is there.
  std::vector<std::string> links;  // Those on the way.
  bool is_hidden = false;          // It is or holds something hidden, or a hidden link led there.
  bool meets_kernel = false;       // It went into /proc, /sys or /dev.
  bool is_blocked = false;         // A file, or a loop of links, is in the way.
};

// In the root that `changes` would make. Each name looked up is spent from the budget.
Result<Destination> follow(Trees& trees, const Planned& changes, std::string_view path,
                           image::Budget& budget);

// How a path stands with `keep` and `restore`.
struct Standing {
  image::GlobSet::State keep;
  image::GlobSet::State restore;
  bool kept = false;      // It, or a folder above it.
  bool restored = false;  // Likewise.

  bool is_taken() const { return kept && !restored; }
  bool may_hold_taken() const { return !restored && (kept || !keep.empty()); }
};

// The request's paths are read through the base's links, never through the agent's.
class Rules {
 public:
  static Result<Rules> make(Trees& trees, const VerifyRequest& request);

  Standing at_root() const;
  Standing enter(const Standing& folder, std::string_view name) const;
  Standing at(std::string_view path) const;

  // The hidden files, where they really go.
  const Planned& files() const { return files_; }

  // Whether `restore` names something under that folder of the base.
  Result<bool> restores_under(Trees& trees, const StackPlace& folder, const Standing& standing,
                              image::Budget& budget) const;

 private:
  Result<> add_pattern(Trees& trees, std::string_view pattern, bool restores);
  Result<> add_file(Trees& trees, const PathText& file);

  image::GlobSet keep_;
  image::GlobSet restore_;
  bool keeps_all_ = false;
  bool restores_all_ = false;
  Planned files_;
  image::Budget budget_;
};

// Takes out of the plan each link by which the tests would come to a hidden file, or to a file of
// the agent's under a name that is to be restored. Gives their paths.
Result<std::vector<std::string>> drop_unsafe_links(Trees& trees, const Rules& rules, Planned& root);

}  // namespace dsec::verify
