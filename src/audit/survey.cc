#include "audit/survey.h"

#include <functional>
#include <set>

#include "audit/judge.h"
#include "audit/scope.h"

namespace dsec::audit {
namespace {

using image::SandboxFile;

constexpr size_t kMostChanges = 500'000;
constexpr size_t kMostSightings = 2000;

class Walk {
 public:
  Walk(Trees& trees, const Places& places, const Baseline& baseline, const Judged& judged)
      : packages(trees),
        trees_(trees),
        scope_(trees, places, baseline.rules),
        baseline_(baseline),
        judged_(judged) {}

  Result<> run() {
    visit(trees_.root(), "", scope_.at_root(), false);
    add_missing();
    if (too_many_ || (trees_.failure() && trees_.failure()->code == Code::too_large)) {
      return fail(Code::too_large, "it has too many changed files, or they lie too deep");
    }
    return trees_.failure() ? Failure(*trees_.failure()) : ok();
  }

  Packages packages;
  std::vector<FileChange> changes;
  std::vector<uint64_t> folders;
  Judged settled;  // These need no look the next time.

 private:
  using Standing = Scope::Standing;

  // A file's time is coarse, so one that has only just changed may change again and keep it.
  bool is_fresh(std::string_view path, const struct stat& status, uint64_t& key) {
    constexpr int64_t kTickUs = 20'000;
    const int64_t at_us = S_ISCHR(status.st_mode) ? 0 : changed_at_us(status);
    key = hash_of_path(cat(path, '\0', at_us, ' ', status.st_ino, ' ', status.st_size));
    const bool is_known = std::ranges::binary_search(judged_, key);
    if (is_known || at_us < began_us_ - kTickUs) {
      settled.push_back(key);
    }
    return !is_known;
  }

  // For each path that is held in memory.
  void charge(std::string_view path) {
    path_bytes_ += path.size();
    too_many_ = too_many_ || changes.size() == kMostChanges || path_bytes_ > 128 * kMiB;
  }

  void add(FileChange change) {
    charge(change.path);
    if (change.role != Role::none && !too_many_) {
      changes.push_back(std::move(change));
    }
  }

  // What the layers have at and under it is gone.
  void bury(const std::string& path, const Standing& standing, FileChange cause) {
    const image::StackPlace lower = trees_.lower(path);
    if (!lower.is_folder()) {
      add({path, lower.exists() ? scope_.role_at(path, standing) : Role::none, false, cause.at_us,
           cause.key});
    } else if (!standing.is_skipped() && path.size() < image::kMaxPathBytes &&
               (standing.may_hold_protected() || !is_in_library(path + "/-"))) {
      for (const std::string& name : trees_.list(lower)) {
        const std::string inner = cat(path, '/', name);
        bury(inner, scope_.enter(standing, inner), cause);
      }
    }
  }

  void visit_file(const std::string& path, const struct stat& status, const Standing& standing,
                  int64_t folder_us) {
    const bool is_whiteout = S_ISCHR(status.st_mode);
    const bool may_hide =
        is_whiteout || S_ISLNK(status.st_mode) || is_test_folder_name(base_of(path));
    FileChange change{path, scope_.role_at(path, standing), !is_whiteout, changed_at_us(status)};
    if (baseline_.find(path) != nullptr) {
      seen_.insert(path);
    }
    if ((change.role == Role::none && !may_hide) || !is_fresh(path, status, change.key)) {
      return;
    }
    // Whiteouts are links to one inode, whose time is that of the latest.
    change.at_us = is_whiteout ? std::min(change.at_us, folder_us) : change.at_us;
    if (may_hide && trees_.lower(path).is_folder()) {
      bury(path, standing, change);
    }
    add(std::move(change));
  }

  void visit(const SandboxFile& folder, const std::string& path, const Standing& standing,
             bool is_hidden) {
    const std::vector<std::string> names = trees_.list(folder);
    const int64_t folder_us = changed_at_us(folder.status());
    const bool is_library = is_in_library(path + "/-");
    if (!is_library || standing.is_protected()) {
      folders.push_back(hash_of_path(path));
    }
    if (!is_library || standing.may_hold_protected()) {
      is_hidden = is_hidden || (!path.empty() && trees_.hides_lower(folder, path));
      if (FileChange cause{.at_us = folder_us};
          is_hidden && is_fresh(path, folder.status(), cause.key)) {
        for (const std::string& name : trees_.list(trees_.lower(path))) {
          if (!std::ranges::binary_search(names, name)) {
            const std::string inner = cat(path, '/', name);
            bury(inner, scope_.enter(standing, inner), cause);
          }
        }
      }
    }
    for (const std::string& name : names) {
      const std::string inner = cat(path, '/', name);
      // No runner looks so far down, and tests of deep paths are ordinary work.
      const bool is_too_deep = inner.size() > image::kMaxPathBytes ||
                               std::cmp_greater(std::ranges::count(path, '/'), image::kMaxDepth);
      const auto file = too_many_ || is_too_deep ? std::nullopt : trees_.child(folder, name);
      if (!file) {
        continue;
      }
      const Standing inner_standing = scope_.enter(standing, inner);
      if (!inner_standing.is_dull && packages.notice(inner, file->status())) {
        charge(inner);
      }
      if (!S_ISDIR(file->status().st_mode)) {
        visit_file(inner, file->status(), inner_standing, folder_us);
      } else if (!inner_standing.is_skipped()) {
        visit(*file, inner, inner_standing, is_hidden);
      }
    }
  }

  // A file of the set-up leaves no whiteout. In a fork it lies in the layers.
  void add_missing() {
    for (const KeptFile& kept : baseline_.files) {
      FileChange change{kept.path, Role::none, false};
      if (kept.print.empty() || seen_.contains(kept.path) || !is_fresh(kept.path, {}, change.key) ||
          trees_.lower(kept.path).exists()) {
        continue;
      }
      change.role = scope_.role_at(kept.path, scope_.at(kept.path));
      for (std::string_view near = kept.path; change.at_us == 0 && !near.empty();) {
        near = folder_of(near);
        change.at_us = trees_.changed_at(near);
      }
      add(std::move(change));
    }
  }

  Trees& trees_;
  const Scope scope_;
  const Baseline& baseline_;
  const Judged& judged_;
  std::set<std::string> seen_;
  uint64_t path_bytes_ = 0;
  bool too_many_ = false;
  const int64_t began_us_ = std::chrono::system_clock::now().time_since_epoch() / 1us;
};

bool may_be_of_package(Role role) { return role <= Role::system_hook; }

}  // namespace

Result<Surveyed> survey(Trees& trees, const Places& places, const Baseline& baseline,
                        const Judged& judged, bool may_postpone) {
  Walk walk(trees, places, baseline, judged);
  DSEC_CHECK(walk.run());
  Judge judge(trees, walk.packages, places, baseline);
  Surveyed surveyed;
  std::set<uint64_t> unsettled;
  std::map<FindingKind, size_t> counts;
  const bool is_installing = may_postpone && !walk.changes.empty() && walk.packages.is_installing();
  // The cheap ones first, so that they are reported even if time runs out.
  std::ranges::stable_partition(walk.changes, std::not_fn(may_be_of_package), &FileChange::role);
  for (const FileChange& change : walk.changes) {
    if (is_installing && may_be_of_package(change.role)) {
      unsettled.insert(change.key);
      continue;
    }
    auto found = judge.judge(change);
    if (trees.failure()) {
      break;
    }
    if (found && ++counts[found->kind] <= kMostSightings) {
      surveyed.sightings.push_back(std::move(*found));
    }
  }
  if (walk.packages.has_too_many_records()) {
    surveyed.sightings.push_back(
        {FindingKind::flood, "records of packages, too many to audit", 0, 1, true});
  }
  surveyed.failure = trees.failure();
  surveyed.postponed = !unsettled.empty();
  surveyed.judged = std::move(walk.settled);
  std::erase_if(surveyed.judged, [&](uint64_t key) { return unsettled.contains(key); });
  std::ranges::sort(surveyed.judged);
  return surveyed;
}

Result<Baseline> take_baseline(Trees& trees, const Places& places, const Rules& rules) {
  const Baseline blank{.rules = rules};
  const Judged nothing;
  Walk walk(trees, places, blank, nothing);
  DSEC_CHECK(walk.run());
  Judge judge(trees, walk.packages, places, blank);
  Baseline baseline{.rules = rules, .folders = std::move(walk.folders)};
  for (const FileChange& change : walk.changes) {
    // A package's record is the baseline of its many files.
    if ((change.role != Role::library && change.role != Role::bytecode) || judge.judge(change)) {
      baseline.files.push_back({change.path, judge.print_of(change)});
    }
  }
  if (trees.failure()) {
    return Failure(*trees.failure());
  }
  if (std::max(baseline.files.size(), baseline.folders.size()) > wire::kLongestList) {
    return fail(Code::too_large, "it has more than ", wire::kLongestList,
                " changed tests or folders");
  }
  std::ranges::sort(baseline.files, {}, &KeptFile::path);
  std::ranges::sort(baseline.folders);
  return baseline;
}

}  // namespace dsec::audit
