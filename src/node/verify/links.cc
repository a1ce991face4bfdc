// Which of the agent's symbolic links a verifier may have.
#include <algorithm>

#include "node/verify/paths.h"

namespace dsec::verify {
namespace {

struct PlannedLink {
  Planned* folder;
  std::string path;
};

void gather_links(Planned& folder, const std::string& path, std::vector<PlannedLink>& links) {
  for (auto& [name, planned] : folder.children) {
    if (planned.is_folder()) {
      gather_links(planned, cat(path, '/', name), links);
    } else if (S_ISLNK(planned.inode.mode)) {
      links.push_back({&folder, cat(path, '/', name)});
    }
  }
}

// The rest of /dev, and /proc, lead on to whatever a process has open.
bool is_plain_device(std::string_view path) {
  constexpr std::string_view kDevices[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random",
                                           "/dev/urandom"};
  return std::ranges::count(kDevices, path) > 0;
}

class LinkJudge {
 public:
  LinkJudge(Trees& trees, const Rules& rules, const Planned& root)
      : trees_(trees), rules_(rules), root_(root) {}

  // Once the budget is spent, every link counts as unsafe.
  Result<bool> is_safe(const PlannedLink& link) {
    const auto safe = judge(link);
    return !safe && safe.error().code == Code::too_large ? false : safe;
  }

 private:
  Result<bool> judge(const PlannedLink& link) {
    DSEC_TRY(end, follow(trees_, root_, link.path, budget_));
    if (end.meets_kernel) {
      // Only if it is named outright, since ".." after one of the kernel's links could go anywhere.
      const std::string_view name = std::string_view(link.path).substr(link.path.rfind('/') + 1);
      return is_plain_device(link.folder->find(name)->inode.target);
    }
    if (end.is_hidden || !S_ISDIR(end.mode)) {
      return !end.is_hidden;
    }
    const Standing here = rules_.at(link.path);
    const Standing there = rules_.at(end.path);
    // The pattern has been applied there too, as one that starts with /**/ always has.
    if (std::ranges::includes(there.restore, here.restore)) {
      return true;
    }
    if (there.may_hold_taken()) {
      return false;
    }
    DSEC_TRY(adds_files, rules_.restores_under(trees_, end.top, here, budget_));
    return !adds_files;
  }

  Trees& trees_;
  const Rules& rules_;
  const Planned& root_;
  image::Budget budget_;
};

}  // namespace

// Where a link is dropped, the base's file shows, and that may lead the others somewhere new.
Result<std::vector<std::string>> drop_unsafe_links(Trees& trees, const Rules& rules,
                                                   Planned& root) {
  std::vector<PlannedLink> links;
  gather_links(root, "", links);
  LinkJudge judge(trees, rules, root);
  std::vector<std::string> dropped;
  for (bool again = true; again;) {
    std::vector<PlannedLink> safe;
    std::vector<PlannedLink> unsafe;
    for (PlannedLink& link : links) {
      DSEC_TRY(is_safe, judge.is_safe(link));
      (is_safe ? safe : unsafe).push_back(std::move(link));
    }
    for (PlannedLink& link : unsafe) {
      link.folder->children.erase(link.path.substr(link.path.rfind('/') + 1));
      dropped.push_back(std::move(link.path));
    }
    links = std::move(safe);
    again = !unsafe.empty();
  }
  return dropped;
}

}  // namespace dsec::verify
